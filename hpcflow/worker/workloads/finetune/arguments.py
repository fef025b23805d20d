import argparse
import os
import re
from typing import List, Optional, Sequence

from hpcflow.worker.format import data_sets
from hpcflow.worker.format.parser import MOUNTED, Parser, between, located

PATHS = ("--data", "--labels", "--weights")
DEFAULT_WEIGHTS = "microsoft/resnet-50"


def parser() -> Parser:
    result = Parser("finetune")
    result.add_training()
    result.add_images()
    add, share = result.add_argument, between(float, 0.001, 0.9)
    weights = "A ResNet-50 on Hugging Face, or a folder with its model.safetensors."
    add("--weights", default=DEFAULT_WEIGHTS, metavar="NAME_OR_DIR", help=weights)
    layers = "What to train: the head, the head and the last stage, or everything."
    add("--layers", type=str.lower, choices=["head", "last", "all"], default="last", help=layers)
    held_out = "The share of each class to hold out, if there are no validation images."
    add("--validation", type=share, default=0.2, metavar="SHARE", help=held_out)
    result.set_defaults(epochs=3, batch_size=16, learning_rate=0.02)
    return result


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    reader = parser()
    options = reader.parse_args(arguments)
    if options.data is None:
        reader.error("--data is needed: a folder with a folder of images for each class")
    return options


def is_path(option: str, value: str) -> bool:
    """--weights may also name a model on Hugging Face."""
    on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", value, re.ASCII) and value.partition("/")[0] != MOUNTED
    return option != "--weights" or os.path.exists(value) or not on_hub


def implied(arguments: Sequence[str]) -> List[str]:
    return data_sets.implied(parse(arguments))


def check_inputs(arguments: Sequence[str]) -> None:
    options = parse(arguments)
    data_sets.named_by(options)
    if is_path("--weights", options.weights):
        from hpcflow.worker.format import model_files  # Imports numpy, which most commands can do without.

        model_files.read_weights(model_files.find(located(options.weights)))


def cached(name: str) -> str:
    return f"data/weights/{name.replace('/', '--')}"


def staged(arguments: Sequence[str]) -> Optional[str]:
    weights = parse(arguments).weights
    return None if is_path("--weights", weights) else cached(weights)
