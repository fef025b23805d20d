"""Decides the folder that a user's code runs in. It stays the one that it first ran in."""

import os
from collections.abc import Sequence
from pathlib import Path

from hpcflow import places
from hpcflow.projects.snapshot import Snapshot
from hpcflow.runs.folder import RunFolder
from hpcflow.worker.format import manifest, records
from hpcflow.worker.format.folders import RECORD, recorded


def on_rendering(folder: RunFolder, code: Snapshot | None) -> None:
    """A rendered folder keeps no path of this machine, so this holds only if the project is moved with it."""
    here = Path.cwd()
    related = code and code.files and (code.root.is_relative_to(here) or here.is_relative_to(code.root))
    if code and related and folder.path.is_relative_to(here) and not places.scheduler_of(folder).transport.mounts:
        folder.record_working_directory(here, Path(os.path.relpath(code.root / code.files[0], here)))
        _bind([folder])


def on_submitting(folders: Sequence[RunFolder]) -> None:
    if folders[0].plan.task.users_code and places.scheduler_of(folders[0]).is_here():
        for folder in folders:
            if not recorded(folder.path):
                folder.record_working_directory(Path.cwd())
        _bind(folders)


def _bind(folders: Sequence[RunFolder]) -> None:
    """A container must see the working directory and the project."""
    if folders[0].plan.container:
        ways = [".", manifest.read(folders[0].path).get("root", ".")]
        for folder in folders:
            working = Path(records.read_own_json(folder.path / RECORD)["folder"])
            folder.record_binds(dict.fromkeys(Path(os.path.normpath(working / way)) for way in ways))
