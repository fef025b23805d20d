"""The state of a training after its last whole epoch, in one file that is written whole or not at all."""

import zipfile
from pathlib import Path
from typing import Any, List, Optional, Tuple

import numpy as np

from hpcflow.worker import records
from hpcflow.worker.problem import Problem


def save(path: Path, epoch: int, state: List[Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    with records.replacing(path, durable=True) as file:
        np.savez(file, *state, epoch=epoch)


def load(path: Path) -> Optional[Tuple[int, List[Any]]]:
    if not path.exists():
        return None
    try:
        with np.load(str(path), allow_pickle=False) as saved:
            return int(saved["epoch"]), [saved[f"arr_{index}"] for index in range(len(saved.files) - 1)]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as failure:
        raise Problem(f"the checkpoint {path} is damaged ({failure})", "move it away to train from the start") from None
