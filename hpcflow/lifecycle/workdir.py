"""Decides the folder that a user's code runs in. It stays the one that it first ran in."""

from collections.abc import Sequence
from pathlib import Path

from hpcflow import places
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.snapshot import Snapshot
from hpcflow.worker.format.folders import recorded


def on_rendering(folder: RunFolder, code: Snapshot | None) -> None:
    """A rendered folder keeps no path of this machine, so this holds only if the project is moved with it."""
    here = Path.cwd()
    together = code and folder.path.is_relative_to(here) and code.root.is_relative_to(here)
    if code and together and not places.scheduler_of(folder).transport.mounts:
        folder.record_working_directory(here, code.files[0].relative_to(here))


def on_submitting(folders: Sequence[RunFolder]) -> None:
    if folders[0].plan.task.users_code and places.scheduler_of(folders[0]).is_here():
        for folder in folders:
            if not recorded(folder.path):
                folder.record_working_directory(Path.cwd())
