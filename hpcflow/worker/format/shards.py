"""The files of a data set of TFRecords: in ImageNet's standard format, or as TensorFlow Datasets writes them."""

import os
import re
import struct
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from hpcflow.worker.format import image_files, limits, records
from hpcflow.worker.format.problem import Problem

_OF_TFDS = r"\w+-(train|validation|test)\.(tfrecord|array_record|riegeli|parquet)-\d+-of-\d+"
_TFDS_DEPTH = 3  # data_dir/NAME/CONFIG/VERSION
_FEW_IMAGES = 20
_HEADER_BYTES, _FRAME_BYTES = 12, 16


class Features(NamedTuple):
    image: str
    label: str
    first_label: int


STANDARD, TFDS = Features("image/encoded", "image/class/label", 1), Features("image", "label", 0)


class Shards(NamedTuple):
    train: List[Path]
    validation: List[Path]
    origin: str  # of the validation images, in words
    features: Features = STANDARD
    # If the folder says:
    examples: Optional[int] = None  # in `train`
    validation_examples: Optional[int] = None
    classes: Optional[List[str]] = None


def find(folder: Path) -> Optional[Shards]:
    """None if it has no files of either kind."""
    files = [(path, depth) for path, depth in _files(folder, 0) if re.search(r"(?i)-of-\d|\.tfrecord", path.name)]

    def named(start: str) -> List[Path]:
        form = rf"(?i){start}[\w.-]*?(-\d+-of-\d+|\.tfrecords?)+"
        return [
            path
            for path, depth in files
            if depth <= 1 and re.fullmatch(form, path.name) and not re.fullmatch(_OF_TFDS, path.name)
        ]

    train, validation = named("train"), named("val")
    if train and validation:
        return _standard(folder, train, validation)
    of_tfds = [path for path, _ in files if re.fullmatch(_OF_TFDS, path.name)]
    if of_tfds:
        return _of_tfds(of_tfds)
    if train or validation:
        lacking = "validation-00000-of-00128" if train else "train-00000-of-01024"
        fix = "name the folder with both training and validation files, or make them with: hpcflow data tfrecords DIR"
        raise Problem(f"{folder} has no files named like {lacking}", fix)
    return None


def _files(folder: Path, depth: int) -> Iterator[Tuple[Path, int]]:
    """A folder of images is soon left, or all of ImageNet would be listed."""
    found, images = [], 0
    for entry in image_files.entries(folder):
        if not image_files.is_image(entry.name):
            found.append((entry.name, entry.is_dir()))
        elif depth and images == _FEW_IMAGES:
            return
        else:
            images += 1
    for name, is_folder in sorted(found):
        if not is_folder:
            yield folder / name, depth
        elif depth < _TFDS_DEPTH and "incomplete" not in name and os.access(str(folder / name), os.R_OK):
            yield from _files(folder / name, depth + 1)


def _whole(files: List[Path], features: Features) -> List[Path]:
    """Without the empty ones, which a small data set has and no worker must be left with."""
    planned = re.search(r"-of-(\d+)", files[0].name)
    if planned and int(planned.group(1)) != len(files):
        message = f"{files[0].parent} has {len(files)} of the {int(planned.group(1))} files like {files[0].name}"
        raise Problem(message, "copy the data again")
    try:
        filled = [path for path in sorted(files) if limits.TFRECORDS.check(path).stat().st_size]
    except OSError as failure:
        raise Problem(f"cannot read {failure.filename}: {failure.strerror}", "copy the data again") from None
    if not filled:
        raise Problem(f"{files[0]} and all files like it are empty", "copy or create them again")
    first = read(filled[0], next(places(filled[0])))
    for key in features.image, features.label:
        if bytes([10, len(key)]) + key.encode() not in first:  # As a key of a tf.train.Example is stored.
            raise Problem(f"the records of {filled[0]} have no feature {key}", "make them with: hpcflow data tfrecords")
    return filled


def _standard(folder: Path, train: List[Path], validation: List[Path]) -> Shards:
    origin = f"from the files like {validation[0]}"
    found = Shards(_whole(train, STANDARD), _whole(validation, STANDARD), origin)
    try:
        said = records.read_json(folder / records.DATASET)
        return found._replace(
            examples=int(said["train"]),
            validation_examples=int(said["validation"]) if "validation" in said else None,
            classes=list(map(str, said["classes"])),
            origin=f"{origin}, and originally {said['origin']}" if "origin" in said else origin,
        )
    except (OSError, ValueError, KeyError, TypeError):
        return found


def _of_tfds(files: List[Path]) -> Shards:
    folder, *others = sorted({path.parent for path in files})
    if others:
        raise Problem(f"there are several data sets or versions, such as {folder} and {others[0]}", "name one of them")
    splits: Dict[str, List[Path]] = {}
    for path in files:
        split, _, kind = path.name.split("-")[1].partition(".")
        if kind != "tfrecord":
            message = f"TensorFlow Datasets has stored {folder} as {kind}"
            raise Problem(message, "build it again, with --file_format tfrecord")
        splits.setdefault(split, []).append(path)
    lengths = _shard_lengths(folder)
    # ImageNet's test split has no labels, and must not stand in for a validation split that is missing.
    has_no_other = not ({"validation"} & {*splits, *lengths} or files[0].name.startswith("imagenet2012"))
    apart = "test" if has_no_other and "test" in splits else "validation"
    for split in "train", apart:
        if split not in splits:
            raise Problem(f"{folder} has no files of the {split} split", "build or copy the data set with that split")
    train, validation = _whole(splits["train"], TFDS), _whole(splits[apart], TFDS)
    for split, filled in ("train", train), (apart, validation):
        if split in lengths and sum(map(bool, lengths[split])) != len(filled):
            raise Problem(f"the {split} files of {folder} do not match its dataset_info.json", "copy them again")
    counts = [sum(lengths[split]) if split in lengths else None for split in ("train", apart)]
    origin = f"from TensorFlow Datasets' {apart} split in {folder}"
    return Shards(train, validation, origin, TFDS, counts[0], counts[1], _label_names(folder))


def _shard_lengths(folder: Path) -> Dict[str, List[int]]:
    try:
        splits = records.read_json(folder / "dataset_info.json")["splits"]
        return {split["name"]: list(map(int, split["shardLengths"])) for split in splits}
    except (OSError, ValueError, KeyError, TypeError):  # Then they are counted.
        return {}


def _label_names(folder: Path) -> Optional[List[str]]:
    """A data set may have only their number."""
    file = folder / f"{TFDS.label}.labels.txt"
    try:
        names = [line.strip() for line in file.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    except FileNotFoundError:
        names = []
    except (OSError, ValueError) as failure:
        raise Problem(f"cannot read {file}: {failure}", "copy it again") from None
    try:
        label: Any = records.read_json(folder / "features.json")["featuresDict"]["features"][TFDS.label]
        count = int(label["classLabel"]["numClasses"])
    except (OSError, ValueError, KeyError, TypeError):
        return names or None
    if names and len(names) != count:
        raise Problem(f"{file} has {len(names):,} names for {count:,} classes", "copy it again")
    return names or [str(number) for number in range(count)]


def places(path: Path) -> Iterator[Tuple[int, int]]:
    """Each record's start and length. It lies after its length and a checksum, and before another checksum."""
    position = 0
    try:
        with path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            while position + _FRAME_BYTES <= size:
                (length,) = struct.unpack("<Q", os.pread(file.fileno(), 8, position))
                if position + _FRAME_BYTES + length > size:
                    break
                yield position + _HEADER_BYTES, length
                position += _FRAME_BYTES + length
    except OSError as failure:
        raise Problem(f"cannot read {path}: {failure.strerror}", "check that you have permission to read it") from None
    if position != size:
        raise Problem(f"{path} is cut short, compressed, or not a TFRecord file", "copy or make it again")


def read(path: Path, place: Tuple[int, int]) -> bytes:
    with path.open("rb") as file:
        file.seek(place[0])
        return file.read(place[1])


def count_records(path: Path) -> int:
    return sum(1 for _ in places(path))
