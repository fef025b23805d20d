"""Copies that follow the umask, stay executable, and are no less private than what they were copied from."""

import os
import shutil
from pathlib import Path


def _mode_like(source: Path) -> int:
    """Before the umask. The owner may always write, or the copy could be neither edited nor deleted."""
    mode = source.stat().st_mode
    readers = 0o700 | (0o070 if mode & 0o040 else 0) | (0o007 if mode & 0o004 else 0)
    return readers & (0o777 if mode & 0o100 else 0o666)


def copy_file(source: Path, target: Path) -> None:
    descriptor = os.open(str(target), os.O_WRONLY | os.O_CREAT | os.O_EXCL, _mode_like(source))
    with open(descriptor, "wb") as copy, source.open("rb") as original:
        shutil.copyfileobj(original, copy)


def make_folder_like(source: Path, target: Path) -> None:
    target.mkdir(_mode_like(source), exist_ok=True)


def copy_below(root: Path, file: Path, target: Path) -> None:
    """A file below `root` to the same place below `target`, with the folders between."""
    target.mkdir(parents=True, exist_ok=True)
    below = file.relative_to(root)
    for folder in list(below.parents)[-2::-1]:
        make_folder_like(root / folder, target / folder)
    copy_file(file, target / below)
