"""Copies that follow the umask, stay executable, and are no less private than what they were copied from."""

import os
import shutil
from pathlib import Path
from typing import Iterable


def _mode_like(mode: int) -> int:
    """Before the umask. The owner may always write, or the copy could be neither edited nor deleted."""
    readers = 0o700 | (0o070 if mode & 0o040 else 0) | (0o007 if mode & 0o004 else 0)
    return readers & (0o777 if mode & 0o100 else 0o666)


def copy_file(source: str, target: str) -> None:
    with open(source, "rb", buffering=0) as original:
        mode = _mode_like(os.fstat(original.fileno()).st_mode)
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as copy:
            shutil.copyfileobj(original, copy)


def make_folder_like(source: Path, target: Path) -> None:
    target.mkdir(_mode_like(source.stat().st_mode), exist_ok=True)


def copy_all(root: Path, names: Iterable[str], target: Path, empty_folders: Iterable[str] = ()) -> None:
    """Files below `root` to the same places below `target`, with the folders between."""
    target.mkdir(parents=True, exist_ok=True)
    made = {""}

    def make(folder: str) -> None:
        if folder not in made:
            make(os.path.dirname(folder))
            make_folder_like(root / folder, target / folder)
            made.add(folder)

    for folder in empty_folders:
        make(folder.rstrip("/"))
    for name in names:
        make(os.path.dirname(name))
        copy_file(f"{root}/{name}", f"{target}/{name}")
