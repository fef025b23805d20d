"""The state of a training, in one file that is written whole or not at all."""

import contextlib
import zipfile
from pathlib import Path
from typing import Any, Iterator, List, NamedTuple, Optional

import numpy as np

from hpcflow.worker.format import limits, records
from hpcflow.worker.format.problem import Problem


class Position(NamedTuple):
    epoch: int = 0  # whole epochs done
    # Of the next epoch, over all ranks:
    examples: int = 0
    loss: float = 0.0  # summed over those examples
    correct: float = 0.0


class Saved(NamedTuple):
    position: Position
    state: List[Any]


def path_of(name: str) -> Path:
    return records.run_folder() / "checkpoints" / f"{name}.npz"


def save(path: Path, position: Position, state: List[Any], **more: Any) -> None:
    """`more` are further arrays, by name."""
    path.parent.mkdir(exist_ok=True)
    for leftover in path.parent.glob(f".{path.name}.*"):  # Of a writer that was killed.
        leftover.unlink()
    with records.replacing(path, durable=True) as file:
        np.savez(file, *state, epoch=position.epoch, within_epoch=position[1:], **more)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Its arrays by name, each read when it is asked for."""
    try:
        with np.load(str(limits.CHECKPOINT.check(path)), allow_pickle=False) as arrays:
            yield arrays
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as failure:
        raise Problem(f"the checkpoint {path} is damaged ({failure})", "move it away to train from the start") from None


def load(path: Path) -> Optional[Saved]:
    if not path.exists():
        return None
    with opened(path) as saved:
        examples, loss, correct = saved["within_epoch"]
        position = Position(int(saved["epoch"]), int(examples), float(loss), float(correct))
        count = sum(name.startswith("arr_") for name in saved.files)
        return Saved(position, [saved[f"arr_{index}"] for index in range(count)])
