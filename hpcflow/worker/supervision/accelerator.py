"""What the site's accelerator is, as job.txt's variables tell it. Without them it is NVIDIA's."""

import importlib
import os
import shlex
from pathlib import Path
from typing import Any, Dict, Optional

from hpcflow.worker.format import programs
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import gaudi


def device() -> str:
    """TensorFlow's name for it."""
    return os.environ.get("HPCFLOW_DEVICE", "GPU")


def load_plugin() -> None:
    """TensorFlow knows some devices only after this, so call it before any model is built."""
    module, _, function = os.environ.get("HPCFLOW_DEVICE_PLUGIN", "").partition(":")
    if module:
        try:
            getattr(importlib.import_module(module), function)()
        except ImportError as failure:
            fix = "use the image that the site file names"
            raise Problem(f"the {device()}'s plugin cannot be loaded: {failure}", fix) from None


def variables(folder: Path) -> Dict[str, str]:
    """Those that give the rank whose folder it is its own cards. NVIDIA's are Slurm's to set."""
    return gaudi.variables(folder) if device() == "HPU" else {}


def probe() -> Optional[Dict[str, Any]]:
    """What its counterpart of nvidia-smi says: a heading, and a line for each card."""
    command = shlex.split(os.environ.get("HPCFLOW_DEVICE_PROBE", ""))
    if not command:
        return None
    status, said = programs.call(command)
    cards = [line.strip() for line in said.splitlines()[1:] if line.strip()] if status == 0 else []
    return {"program": command[0], "cards": cards, "complaint": None if status == 0 else said.strip()[:500]}
