"""Finds the images in a folder, without opening or asking about any of them."""

import os
from pathlib import Path
from typing import Iterator, List

from hpcflow.worker.format.problem import Problem

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif")  # those that TensorFlow reads
MOST_FILES, LIMIT_BYTES = 20_000_000, 2**28


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "@eaDir")) and name.lower() not in ("thumbs.db", "desktop.ini")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def paths_in(folder: Path) -> Iterator[str]:
    """At any depth, in an order that every machine agrees on. A million `Path`s would take long to make."""
    seen, count = set(), 0
    for parent, folders, names in os.walk(str(folder), followlinks=True):
        if os.path.realpath(parent) in seen or ("job.txt" in names and "runtime" in folders):  # A loop, or a run.
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:], count = sorted(filter(_visible, folders)), count + len(names)
        if count > MOST_FILES:
            raise Problem(f"{folder} contains more than the limit of {MOST_FILES:,} files", "name a smaller folder")
        yield from (os.path.join(parent, name) for name in sorted(filter(_visible, names)))


def files_in(folder: Path) -> Iterator[Path]:
    return map(Path, paths_in(folder))


def images_in(folder: Path) -> List[Path]:
    return list(map(Path, filter(is_image, paths_in(folder))))


def entries(folder: Path) -> Iterator["os.DirEntry[str]"]:
    """In no order, and read only as far as they are asked for."""
    try:
        with os.scandir(str(folder)) as found:
            yield from (entry for entry in found if _visible(entry.name))
    except OSError as failure:
        message = f"cannot read {folder}: {failure.strerror}"
        raise Problem(message, "name a folder that contains one folder for each class") from None


def subfolders(folder: Path) -> List[Path]:
    return sorted(Path(entry.path) for entry in entries(folder) if entry.is_dir())


def has_images(folder: Path) -> bool:
    """Quick, where they lie in the folder itself."""
    return any(is_image(entry.name) and not entry.is_dir() for entry in entries(folder)) or any(
        map(is_image, paths_in(folder))
    )
