"""The folder that a user's script runs in, and how data, secrets and runs are told from its code."""

import os
import re
from pathlib import Path
from typing import Optional

from hpcflow.worker.format import records

RECORD, OWN = "workdir.json", "work"
BEING_WRITTEN = ".being-written"  # marks a run folder that is not whole yet
DATA_FOLDER = re.compile(r"(?i)(.*[_-])?(data|datasets?)([_-].*)?$")
SECRET = re.compile(
    r"(?i)\..*|id_\w+|qarnot\.conf|.*\.(pem|key)|.*(secret|credential|password|token(?!iz)|api[_-]?key).*(?<!\.py)$"
)


def recorded(run: Path) -> Optional[Path]:
    """The folder that the launcher recorded, if it is on this machine."""
    record = records.read_own_json(run / RECORD)
    return run / record["folder"] if record and (run / record["folder"] / record["landmark"]).exists() else None


def submitted_from(run: Path) -> Path:
    return recorded(run) or Path(os.environ.get("SLURM_SUBMIT_DIR") or run)


def of_script(run: Path) -> Path:
    return run / OWN if (run / OWN).is_dir() else submitted_from(run)


def holds_runs(folder: Path) -> bool:
    return folder.name == "hpcflow-runs" or any(
        os.path.exists(str(folder / name)) for name in ("plan.json", "sweep.json", BEING_WRITTEN)
    )
