"""The folder that a user's script runs in, and how data, secrets and runs are told from its code."""

import os
import re
from pathlib import Path
from typing import Optional

from hpcflow.worker.format import records

RECORD, OWN = "workdir.json", "work"
BINDS = ".binds"  # the folders that a container must see, each ended by a NUL, since bash cannot read JSON
STOCK = ".stock.json"  # lists the copies that a job runs among, for as long as they are there
AFTER = "after.json"  # the runs that this one was submitted after
BEING_WRITTEN = ".being-written"  # marks a run folder that is not whole yet
DATA_FOLDER = re.compile(r"(?i)(.*[_-])?(data|datasets?)([_-].*)?$")
SOURCE = re.compile(
    r"(?s).*\.(py|pyi|pyx|pxd|so|sh|bash|sbatch|slurm|c|cc|cpp|cu|cuh|h|hpp|f90|proto|R|jl|lua|pl)$|(.*/)?Makefile$"
)
MODEL = re.compile(r"(?i).*(\.(h5|hdf5|keras|ckpt|pb|pt|index|meta|tflite|onnx|safetensors)|\.data-\d+-of-\d+)$")
OUTPUT = re.compile(
    r"(?i)(.*[_-])?(out(put)?|result|log|checkpoint|ckpt|run|model|saved?|pred(iction)?|figure|plot|wandb)s?([_.-].*)?$"
)
_SECRET = re.compile(
    r"(?i)\..*|id_\w+(\.pub)?$|qarnot\.conf|.*\.(pem|key)$"
    r"|.*(secret|credential|password|(?<!special_)(?<!added_)token(?!iz)|api[_-]?key)"
)


def is_secret(name: str) -> bool:
    """By a file's name alone."""
    return bool(_SECRET.match(name))


def is_output(name: str) -> bool:
    """Whether a file or folder is named like something that a training writes."""
    return bool(OUTPUT.match(name) or MODEL.match(name))


def recorded(run: Path) -> Optional[Path]:
    """The folder that the launcher recorded, if it is on this machine."""
    record = records.read_own_json(run / RECORD)
    return run / record["folder"] if record and (run / record["folder"] / record["landmark"]).exists() else None


def submitted_from(run: Path) -> Path:
    return recorded(run) or Path(os.environ.get("SLURM_SUBMIT_DIR") or run)


def of_script(run: Path) -> Path:
    return run / OWN if (run / OWN).is_dir() else submitted_from(run)


def holds_runs(folder: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(os.path.join(str(folder), name))

    return (
        folder.name == "hpcflow-runs"
        or has(BEING_WRITTEN)
        or (has("job.txt") and (has("plan.json") or has("sweep.json")))
    )
