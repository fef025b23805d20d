from typing import Sequence, Tuple

from hpcflow.worker.format.parser import Parser

PATHS: Tuple[str, ...] = ()


def parser() -> Parser:
    return Parser("probe")


def parse(arguments: Sequence[str]) -> None:
    parser().parse_args(arguments)


check_inputs = parse
