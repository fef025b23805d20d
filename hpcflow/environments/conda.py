"""A conda environment of the user's, by name or path. Unlike a virtual one, it has to be activated."""

import contextlib
import json
import os
import shutil
import subprocess
from typing import Any

from hpcflow.bash import quoting
from hpcflow.environments.environment import Observed
from hpcflow.environments.venv import Venv


class Conda(Venv):
    def stored(self) -> dict[str, Any]:
        return {"conda": self.place}

    def look(self) -> Observed | None:
        folder = self.place if os.sep in self.place else _folder_of(self.place)
        return Venv(folder).look() if folder else None

    def preparation(self) -> list[str]:
        return [
            'command -v conda > /dev/null || fail "there is no conda command" '
            '"name the module that has it, with --module"',
            'eval "$(conda shell.bash hook)"',
        ]

    def location(self, key: str) -> list[str]:
        failing = 'fail "conda could not activate the environment" "see: conda env list"'
        return [f"conda activate {quoting.path(self.place)} || {failing}", "environment=$CONDA_PREFIX"]


def _folder_of(name: str) -> str | None:
    """Where conda is a module that is not loaded, the list that it keeps in the home folder may still tell."""
    folders: list[str] = []
    if conda := shutil.which(os.environ.get("CONDA_EXE") or "conda"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, subprocess.SubprocessError):
            asking = [conda, "env", "list", "--json"]
            folders = json.loads(
                subprocess.run(asking, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
            )["envs"]
    with contextlib.suppress(OSError), open(os.path.expanduser("~/.conda/environments.txt"), errors="replace") as file:
        folders = folders or file.read().splitlines()
    found = {folder for folder in folders if os.path.basename(folder) == name and os.path.isdir(folder)}
    return found.pop() if len(found) == 1 else None
