"""Finds the folder that is copied."""

import os
from pathlib import Path

from hpcflow.findings import InputError

_MARKS = ("hpcflow.toml", "pyproject.toml", "setup.py", ".git")
# A project that was downloaded as an archive may have only these.
_WEAK_MARKS = ("README*", "requirements*.txt", "environment.y*ml", "setup.cfg", "LICENSE*")


def find(named: str | None, start: Path) -> Path:
    """`start` is the script's folder, or the current one where there is no script."""
    if named:
        root = Path(os.path.realpath(os.path.expanduser(named)))
        if not root.is_dir():
            raise InputError("project", f"--project {named} is not a folder", "name the top folder of your project")
        return root
    home, here = Path(os.path.realpath(Path.home())), Path.cwd()
    # A home folder may be a repository of its owner's settings, and is no project.
    candidates = [folder for folder in (start, *start.parents) if not home.is_relative_to(folder)]
    for folder in candidates:
        if any(os.path.exists(folder / mark) for mark in _MARKS):
            return folder
    if here in candidates and any(any(here.glob(mark)) for mark in _WEAK_MARKS):
        return here
    return start
