"""Folders of images, as people keep them: one folder for each class, perhaps under train/ and val/."""

import os
import random
from pathlib import Path
from typing import Iterator, List, NamedTuple, Tuple

from hpcflow.worker.format.problem import Problem

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif")  # those that TensorFlow reads
MOST_FILES, LIMIT_BYTES = 20_000_000, 2**28
_HELD_OUT = ("validation", "val", "valid", "test")
Labelled = List[Tuple[Path, int]]


class Classes(NamedTuple):
    names: List[str]
    train: Labelled
    held_out: Labelled


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "@eaDir")) and name.lower() not in ("thumbs.db", "desktop.ini")


def files_in(folder: Path) -> Iterator[Path]:
    """At any depth, in an order that every machine agrees on."""
    seen, count = set(), 0
    for parent, folders, names in os.walk(str(folder), followlinks=True):
        if os.path.realpath(parent) in seen or ("job.txt" in names and "runtime" in folders):  # A loop, or a run.
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:], count = sorted(filter(_visible, folders)), count + len(names)
        if count > MOST_FILES:
            raise Problem(f"{folder} holds more than the limit of {MOST_FILES:,} files", "name a part of it")
        yield from (Path(parent, name) for name in sorted(filter(_visible, names)))


def images_in(folder: Path) -> List[Path]:
    return [path for path in files_in(folder) if path.suffix.lower() in SUFFIXES]


def _subfolders(folder: Path) -> List[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.is_dir() and _visible(path.name))
    except OSError as failure:
        raise Problem(
            f"cannot read {folder}: {failure.strerror}", "name a folder with a folder for each class"
        ) from None


def classes_in(folder: Path, share_held_out: float) -> Classes:
    """Without a folder of its own for validation, that share of each class is held out, always the same."""
    top = {path.name.lower(): path for path in _subfolders(folder)}
    train = top.get("train") or top.get("training")
    split = bool(train and _subfolders(train))  # Or it is a class: one of the vehicles.
    images = {path.name: images_in(path) for path in _subfolders(train if train and split else folder)}
    names = [name for name in images if images[name]]
    if len(names) < 2:
        message = f"{folder} has images of {len(names)} class{'es' * (not names)}, and at least two are needed"
        raise Problem(message, f"put each class's images ({' '.join(SUFFIXES)}) in a folder named after it")
    result = Classes(names, [], [])
    apart = next((top[name] for name in _HELD_OUT if split and name in top and _subfolders(top[name])), None)
    for path in _subfolders(apart) if apart else []:
        found = images_in(path)
        if found and path.name not in names:
            raise Problem(f"{path} is a class that {train} lacks", "give both the same folders, spelt alike")
        result.held_out.extend((image, names.index(path.name)) for image in found)
    for label, name in enumerate(names):
        order = random.Random(0).sample(images[name], len(images[name]))
        count = 0 if apart or not share_held_out else min(len(order) - 1, max(1, round(len(order) * share_held_out)))
        result.held_out.extend((path, label) for path in order[:count])
        result.train.extend((path, label) for path in order[count:])
    return result
