"""Gives each point of a sweep a folder of its own to run in.

It is stocked from the submission's, so that relative paths can be read as ever and what is written stays apart:

    python -m hpcflow.worker.workdir stock|tidy
"""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Dict, List

from hpcflow.worker.format import modes, records
from hpcflow.worker.format.folders import DATA_FOLDER, OWN, SECRET, holds_runs, submitted_from
from hpcflow.worker.format.problem import Problem

_STOCK = ".stock.json"
_MODEL = re.compile(r"(?i).*(\.(h5|hdf5|keras|ckpt|pb|pt|index|meta|tflite|onnx|safetensors)|\.data-\d+-of-\d+)$")
_SMALL_BYTES, _COPY_BUDGET_BYTES, _MANY_ENTRIES = 2**23, 2**30, 1000


def stock(source: Path, target: Path) -> None:
    """A write goes through a link, so whatever a script might overwrite is copied. Data and big files are linked."""
    placed: Dict[str, int] = records.read_own_json(target / _STOCK)
    budget = [_COPY_BUDGET_BYTES]

    def fill(folder: Path, mirror: Path) -> None:
        for path in folder.iterdir():
            twin = mirror / path.name
            if path.is_dir() and holds_runs(path):
                continue
            if path.is_dir() and not _is_shared(path):
                modes.make_folder_like(path, twin)
                fill(path, twin)
            elif not os.path.lexists(str(twin)):
                if _is_plain(path) and (_MODEL.match(path.name) or path.stat().st_size <= _SMALL_BYTES):
                    budget[0] -= path.stat().st_size
                    if budget[0] < 0:
                        fix = "move old models and results out of it, or inputs into a folder called data"
                        raise Problem(f"each point would need a copy of more than 1 GiB of {source}", fix)
                    shutil.copy2(str(path), str(twin))
                else:
                    twin.symlink_to(path)
                placed[str(twin.relative_to(target))] = twin.lstat().st_mtime_ns

    target.mkdir(exist_ok=True)
    fill(source.resolve(), target)
    records.write_json(target / _STOCK, placed)


def _is_plain(path: Path) -> bool:
    return path.is_file() and not SECRET.match(path.name)


def _is_shared(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.is_symlink() or DATA_FOLDER.match(folder.name):
        return True
    return (
        not os.access(str(folder), os.R_OK)
        or (folder / "pyvenv.cfg").exists()
        or len(os.listdir(str(folder))) > _MANY_ENTRIES
    )


def tidy(target: Path) -> None:
    """Leave only what the script wrote."""
    for name, stamp in records.read_own_json(target / _STOCK).items():
        path = target / name
        if os.path.lexists(str(path)) and path.lstat().st_mtime_ns == stamp:
            path.unlink()
    (target / _STOCK).unlink()
    for folder, _, _ in list(os.walk(str(target), topdown=False))[:-1]:
        if not os.listdir(folder):
            os.rmdir(folder)


def main(words: List[str]) -> None:
    run = Path.cwd()
    try:
        if words == ["stock"]:
            stock(submitted_from(run), run / OWN)
        else:
            tidy(run / OWN)
    except (Problem, OSError) as problem:
        sys.exit(str(problem) if isinstance(problem, Problem) else f"error: {problem}")


if __name__ == "__main__":
    main(sys.argv[1:])
