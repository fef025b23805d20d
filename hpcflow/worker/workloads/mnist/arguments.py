import argparse
from typing import Optional, Sequence

from hpcflow.worker.format.parser import COUNT, Parser, located

PATHS = ("--data",)
CACHED = "data/mnist"
DEFAULTS = {
    "cnn": {"epochs": 3, "batch_size": 64, "learning_rate": 0.05},
    "softmax": {"epochs": 25, "batch_size": 100, "learning_rate": 0.01, "test_examples": 3000},
}


def parser() -> Parser:
    result = Parser("mnist")
    result.add_argument("--model", type=str.lower, choices=sorted(DEFAULTS), default="cnn", help="The model to train.")
    result.add_training(rate="The learning rate. hpcflow multiplies it by the number of workers.")
    result.add_argument(
        "--test-examples", type=COUNT, metavar="N", help="Test on only the first N images. By default, cnn uses all."
    )
    return result


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    own = parser()
    own.set_defaults(**DEFAULTS[own.parse_args(arguments).model])
    return own.parse_args(arguments)


def check_inputs(arguments: Sequence[str]) -> None:
    """Raise a Problem unless the data that the arguments name can be read here."""
    data = parse(arguments).data
    if data is not None:
        from hpcflow.worker.workloads.mnist import reader  # Imports numpy, which most commands can do without.

        reader.read(located(data))


def staged(arguments: Sequence[str]) -> Optional[str]:
    return CACHED if parse(arguments).data is None else None
