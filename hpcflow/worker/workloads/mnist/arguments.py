"""The workload's arguments. The launcher reads them too, so that a mistake is found before the queue."""

import argparse
import os
from pathlib import Path
from typing import Callable, List, Sequence

from hpcflow.worker.problem import Problem

DEFAULTS = {
    "cnn": {"epochs": 3, "batch_size": 64, "learning_rate": 0.05},
    "softmax": {"epochs": 25, "batch_size": 100, "learning_rate": 0.01, "test_examples": 3000},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> None:  # type: ignore[override]  # NoReturn needs Python 3.6.2
        raise Problem(f"mnist: {message}", " ".join(self.format_usage().split()))


def _between(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return kind(text)

    convert.__name__ = kind.__name__
    return convert


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="hpcflow run mnist --", allow_abbrev=False, add_help=False)
    count = _between(int, 1, 10**9)
    parser.add_argument("--model", type=str.lower, choices=sorted(DEFAULTS), default="cnn")
    parser.add_argument("--data", metavar="DIR")
    parser.add_argument("--epochs", type=count, metavar="N")
    parser.add_argument("--batch-size", type=count, metavar="N")
    parser.add_argument("--learning-rate", "--lr", type=_between(float, 1e-12, 1e12), metavar="RATE")
    parser.add_argument("--test-examples", type=count, metavar="N")
    parser.add_argument("--seed", type=_between(int, 0, 2**31), default=0, metavar="N")
    parser.add_argument("--allow-cpu", action="store_true")
    parser.set_defaults(**DEFAULTS[parser.parse_args(arguments).model])
    return parser.parse_args(arguments)


def anchored(arguments: Sequence[str]) -> List[str]:
    """The same arguments, valid, with paths that keep their meaning inside the run folder."""
    parse(arguments)
    result: List[str] = []
    for word in arguments:
        if word.startswith("--data="):
            result += ["--data", _absolute(word[len("--data=") :])]
        else:
            result.append(_absolute(word) if result[-1:] == ["--data"] else word)
    return result


def _absolute(path: str) -> str:
    # `~` is left for the machine that runs the job.
    return path if path.startswith("~") else str(Path(path).absolute())


def check_inputs(arguments: Sequence[str]) -> None:
    """Raise a Problem unless the data that the arguments name can be read here."""
    data = parse(arguments).data
    if data is not None:
        from hpcflow.worker.workloads.mnist import reading  # Imports numpy, which most commands can do without.

        reading.read(Path(os.path.expanduser(data)))
