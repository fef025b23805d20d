"""The arguments of built-in workloads. The launcher reads them too, so that a mistake is found before the queue."""

import argparse
import os
from pathlib import Path
from typing import Any, Callable, Dict

from hpcflow.worker.format.problem import Problem

MOUNTED = "mounted"  # In a run folder: links to inputs that a container or a cloud puts elsewhere.


class Parser(argparse.ArgumentParser):
    def __init__(self, workload: str, command: str = "run") -> None:
        super().__init__(prog=f"hpcflow {command} {workload} --", allow_abbrev=False, add_help=False)
        self._workload = workload
        self.takes_value: Dict[str, bool] = {}

    def add_argument(self, *names: str, **details: Any) -> argparse.Action:
        self.takes_value.update(dict.fromkeys(names, "action" not in details))
        return super().add_argument(*names, **details)

    def error(self, message: str) -> None:  # type: ignore[override]  # NoReturn needs Python 3.6.2
        raise Problem(f"{self._workload}: {message}", " ".join(self.format_usage().split()))

    def add_training(self, rate: str = "The highest learning rate, for the whole job.") -> None:
        self.add_argument("--data", metavar="DIR", help="The folder with the data.")
        self.add_argument("--epochs", type=COUNT, metavar="N", help="The number of epochs.")
        self.add_argument("--batch-size", type=COUNT, metavar="N", help="The batch size of each worker.")
        self.add_argument("--learning-rate", "--lr", type=between(float, 1e-12, 1e12), metavar="RATE", help=rate)
        self.add_argument(
            "--seed",
            type=between(int, 0, 2**31 - 1),
            default=0,
            metavar="N",
            help="The seed for the first weights and for shuffling.",
        )
        self.add_argument(
            "--allow-cpu", action="store_true", help="Train on the CPU if TensorFlow cannot use the job's GPU."
        )

    def add_images(self) -> None:
        labels = "A file with the classes of the validation images. Usually found with the data."
        self.add_argument("--labels", metavar="FILE", help=labels)
        size = "The width and height that the model sees."
        self.add_argument("--image-size", type=between(int, 32, 1024), default=224, metavar="PIXELS", help=size)


def between(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return kind(text)

    convert.__name__ = kind.__name__
    return convert


COUNT = between(int, 1, 10**9)


def located(path: str) -> Path:
    return Path(os.path.expanduser(path))
