"""What --data and --labels name: TFRecords, or folders of images."""

import argparse
from pathlib import Path
from typing import List, Optional, Union

from hpcflow.worker.format import image_sets, shards
from hpcflow.worker.format.parser import located
from hpcflow.worker.format.problem import Problem

Found = Union[shards.Shards, image_sets.Layout]


def find(folder: Path, labels: Optional[Path] = None, records_first: bool = False) -> Found:
    """Quick enough for a login node. A folder may hold both the images and the records that were made of them."""
    if not folder.is_dir():
        raise Problem(
            f"there is no folder {folder}", "name a folder that contains TFRecords, or one folder for each class"
        )
    found = shards.find(folder) if records_first and not labels else None
    try:
        return found or image_sets.layout_of(folder, labels)
    except image_sets.NoClasses as problem:
        found = None if records_first and not labels else shards.find(folder)
        if found is None:
            fix = f"{problem.fix}, or name a folder of TFRecords, such as `hpcflow data tfrecords` makes"
            raise Problem(problem.message, fix) from None
        if labels:
            raise Problem(f"{folder} has TFRecords, which already contain their labels", "leave out --labels") from None
        return found


def named_by(options: argparse.Namespace, records_first: bool = False) -> Found:
    return find(located(options.data), located(options.labels) if options.labels else None, records_first)


def implied(options: argparse.Namespace) -> List[str]:
    """A job in a container or a cloud sees only the paths that its arguments name."""
    file = image_sets.labels_outside(located(options.data)) if options.data and not options.labels else None
    return ["--labels", str(file)] if file else []


def in_words(train: int, validation: int, classes: int, origin: str) -> str:
    return f"{train:,} training images of {classes:,} classes, and {validation:,} validation images {origin}"
