"""Links what was not copied into code/, so that a path made from `__file__` still finds the project's data."""

import contextlib
import os
from pathlib import Path

from hpcflow.worker.format import folders
from hpcflow.worker.project.layout import Layout


def link(layout: Layout) -> None:
    """Not what looks like an earlier result: a write goes through a link, and would replace the user's own."""
    with_code = {""}
    for folder in {os.path.dirname(name) for name in layout.files}:
        while folder not in with_code:
            with_code.add(folder)
            folder = os.path.dirname(folder)
    for folder in with_code | {name.rstrip("/") for name in layout.record["empty_folders"]}:
        name = os.path.basename(folder)
        only_source = folder not in with_code and folders.is_output(name) and not folders.DATA_FOLDER.match(name)
        with contextlib.suppress(OSError):
            there = set(os.listdir(str(layout.code / folder)))
            for entry in os.scandir(os.path.join(str(layout.live), folder)):
                if entry.name not in there and _is_input(entry, only_source):
                    with contextlib.suppress(FileExistsError):  # Another point of the sweep was quicker.
                        os.symlink(entry.path, str(layout.code / folder / entry.name))


def _is_input(entry: "os.DirEntry[str]", only_source: bool) -> bool:
    if folders.is_secret(entry.name) or entry.name == "__pycache__" or entry.name.endswith(".egg-info"):
        return False
    if folders.SOURCE.match(entry.name):
        return True
    if only_source or (folders.is_output(entry.name) and not folders.DATA_FOLDER.match(entry.name)):
        return False
    return os.path.isfile(entry.path) or (os.path.isdir(entry.path) and not _leads_to_runs(entry.path))


def _leads_to_runs(folder: str) -> bool:
    """This run is in it, or it is another."""
    return folders.holds_runs(Path(folder)) or Path(folder).resolve() in Path.cwd().parents
