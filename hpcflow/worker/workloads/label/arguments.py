import argparse
from typing import Sequence

from hpcflow.worker.options import Parser, located

PATHS = ("--model",)


def parser() -> Parser:
    result = Parser("label", "map")
    result.add_argument("--model", metavar="RUN", required=True)
    return result


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    reader = parser()
    return reader.parse_args(arguments)


def check_inputs(arguments: Sequence[str]) -> None:
    from hpcflow.worker.resnet import files  # Imports numpy, which most commands can do without.

    files.read(located(parse(arguments).model))
