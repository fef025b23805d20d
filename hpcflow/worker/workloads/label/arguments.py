import argparse
from typing import Sequence

from hpcflow.worker.format.parser import Parser, located

PATHS = ("--model",)


def parser() -> Parser:
    result = Parser("label", "map")
    result.add_argument(
        "--model", metavar="RUN", required=True, help="A finetune or resnet50 run, or its model/ folder. Required."
    )
    return result


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    reader = parser()
    return reader.parse_args(arguments)


def check_inputs(arguments: Sequence[str]) -> None:
    from hpcflow.worker.format import model_files  # Imports numpy, which most commands can do without.

    model_files.read(located(parse(arguments).model))
