"""The state of a training, in one file that is written whole or not at all."""

import zipfile
from pathlib import Path
from typing import Any, List, NamedTuple, Optional

import numpy as np

from hpcflow.worker import limits, records
from hpcflow.worker.problem import Problem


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


def save(path: Path, position: Position, state: List[Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    for leftover in path.parent.glob(f".{path.name}.*"):  # Of a writer that was killed.
        leftover.unlink()
    with records.replacing(path, durable=True) as file:
        np.savez(file, *state, epoch=position.epoch, within_epoch=position[1:])


def load(path: Path) -> Optional[Saved]:
    if not path.exists():
        return None
    try:
        with np.load(str(limits.CHECKPOINT.check(path)), allow_pickle=False) as saved:
            examples, loss, correct = saved["within_epoch"]
            position = Position(int(saved["epoch"]), int(examples), float(loss), float(correct))
            return Saved(position, [saved[f"arr_{index}"] for index in range(len(saved.files) - 2)])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as failure:
        raise Problem(f"the checkpoint {path} is damaged ({failure})", "move it away to train from the start") from None
