"""The folder that a user's script runs in.

The points of a sweep each get their own, stocked from the submission's, so that relative paths can be read as ever
and what is written stays apart:

    python -m hpcflow.worker.workdir stock|tidy
"""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Dict, List, Optional

from hpcflow.worker import modes, records
from hpcflow.worker.problem import Problem

RECORD, OWN = "workdir.json", "work"
BEING_WRITTEN = ".being-written"  # marks a run folder that is not whole yet
DATA_FOLDER = re.compile(r"(?i)(.*[_-])?(data|datasets?)([_-].*)?$")
SECRET = re.compile(
    r"(?i)\..*|id_\w+|qarnot\.conf|.*\.(pem|key)|.*(secret|credential|password|token(?!iz)|api[_-]?key).*(?<!\.py)$"
)
_STOCK = ".stock.json"
_MODEL = re.compile(r"(?i).*(\.(h5|hdf5|keras|ckpt|pb|pt|index|meta|tflite|onnx|safetensors)|\.data-\d+-of-\d+)$")
_SMALL_BYTES, _COPY_BUDGET_BYTES, _MANY_ENTRIES = 2**23, 2**30, 1000


def recorded(run: Path) -> Optional[Path]:
    """The folder that the launcher recorded, if it is on this machine."""
    record = records.read_own_json(run / RECORD)
    return run / record["folder"] if record and (run / record["folder"] / record["landmark"]).exists() else None


def submitted_from(run: Path) -> Path:
    return recorded(run) or Path(os.environ.get("SLURM_SUBMIT_DIR") or run)


def of_script(run: Path) -> Path:
    return run / OWN if (run / OWN).is_dir() else submitted_from(run)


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


def holds_runs(folder: Path) -> bool:
    return folder.name == "hpcflow-runs" or any(
        os.path.exists(str(folder / name)) for name in ("plan.json", "sweep.json", BEING_WRITTEN)
    )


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
