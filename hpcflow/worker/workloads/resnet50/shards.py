"""The files of a data set in ImageNet's TFRecord format."""

import os
import re
import struct
from pathlib import Path
from typing import List, NamedTuple, Optional

from hpcflow.worker.format import limits, records
from hpcflow.worker.format.problem import Problem


class Shards(NamedTuple):
    train: List[Path]
    validation: List[Path]
    examples: Optional[int]  # in `train`, if the folder says
    classes: Optional[List[str]]


def find(folder: Path) -> Shards:
    def named(start: str) -> List[Path]:
        paths = [path for pattern in ("*", "*/*") for path in folder.glob(pattern)]
        form = rf"(?i){start}[\w.-]*?(-\d+-of-\d+|\.tfrecords?)+"
        return sorted(limits.TFRECORDS.check(path) for path in paths if re.fullmatch(form, path.name))

    train, validation = named("train"), named("val")
    if not (train and validation):
        lacking = "validation-00000-of-00128" if train else "train-00000-of-01024"
        message = f"{folder} has no files named like {lacking}" if folder.is_dir() else f"there is no folder {folder}"
        raise Problem(message, "make them from a folder for each class with: hpcflow data tfrecords DIR")
    for files in (train, validation):
        planned = re.search(r"-of-(\d+)", files[0].name)
        if planned and int(planned.group(1)) != len(files):
            message = f"{folder} has {len(files)} of the {int(planned.group(1))} files like {files[0].name}"
            raise Problem(message, "copy the data again")
    try:
        said = records.read_json(folder / records.DATASET)
        return Shards(train, validation, int(said["train"]), list(map(str, said["classes"])))
    except (OSError, ValueError, KeyError, TypeError):
        return Shards(train, validation, None, None)


def count_records(path: Path) -> int:
    """A record is its length, a checksum, its bytes and another checksum."""
    count, position = 0, 0
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        while position + 12 <= size:
            position += 16 + struct.unpack("<Q", os.pread(file.fileno(), 8, position))[0]
            count += 1
    if position != size:
        raise Problem(f"{path} is cut short, compressed, or no TFRecord file", "copy or make it again")
    return count
