"""data tfrecords: labelled images -> ImageNet's TFRecord format."""

import io
import math
import os
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hpcflow import tfrecord_files
from hpcflow.api import PathLike
from hpcflow.findings import InputError, note, refusing, warning
from hpcflow.lifecycle.prepare import tell
from hpcflow.runs import writer
from hpcflow.worker.format import data_sets, image_files, image_sets, records, shards

_IMAGES_IN_A_SHARD, _FEWEST_SHARDS = 1250, 16
_ORIENTATION = 274  # EXIF's tag
_MOST_CLASSES = 10**5


class _Source(NamedTuple):
    """An image's file, or its place in a file of records."""

    path: Path
    label: int
    name: bytes
    place: tuple[int, int] | None = None
    feature: str = ""

    def __str__(self) -> str:
        return f"{self.path}, at byte {self.place[0]}" if self.place else str(self.path)

    def content(self) -> bytes:
        if self.place:
            found = tfrecord_files.features_of(shards.read(self.path, self.place)).get(self.feature)
            return found if isinstance(found, bytes) else b""
        is_fit = self.path.is_file() and self.path.stat().st_size <= image_files.LIMIT_BYTES
        return self.path.read_bytes() if is_fit else b""


class _Data(NamedTuple):
    names: list[str]
    splits: dict[str, list[_Source]]
    origin: str


def make_tfrecords(
    folder: PathLike,
    *,
    out: PathLike | None = None,
    validation: float = 0.1,
    shards: int | None = None,
    labels: PathLike | None = None,
) -> Path:
    """Convert labelled images to TFRecord files in the format of ImageNet. Return the path of the new folder.

    If an image cannot be read, hpcflow leaves it out and gives a warning.

    Parameters
    ----------
    folder
        The folder of images.
    out
        The folder to create. The default is `FOLDER-tfrecords`, next to the folder of images.
    validation
        The fraction of each class to use for validation, if there is no `val/`.
    shards
        How many files of training images to write. The default is one for about 1,250 images, and at least 16.
    labels
        A file that gives the class of each image in `val/`.
    """
    source = Path(os.path.abspath(os.path.expanduser(folder)))
    target = Path(out).expanduser().absolute() if out else source.with_name(f"{source.name}-tfrecords")
    with refusing("data"):
        found = data_sets.find(source, Path(labels).expanduser() if labels else None)
        data = _of_images(found, validation) if isinstance(found, image_sets.Layout) else _of_records(found)
    counts, broken = {}, list[_Source]()
    with writer.new_folder(target) as path, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for split, images in data.splits.items():
            usual = max(_FEWEST_SHARDS, math.ceil(len(images) / _IMAGES_IN_A_SHARD))
            count = max(1, min(len(images), (split == "train" and shards) or usual))
            mixed = random.Random(0).sample(images, len(images))  # A worker reads only some of the files.
            (path / split).mkdir()
            files = [path / split / f"{split}-{index:05}-of-{count:05}" for index in range(count)]
            parts = [mixed[index::count] for index in range(count)]
            failed = [one for ones in pool.map(_write, files, parts, [data.names] * count) for one in ones]
            counts[split], broken = len(images) - len(failed), broken + failed
            if not counts[split]:
                raise InputError(
                    "data", f"{source} has no readable image for {split}", "give each class two or more images"
                )
        facts = {"classes": data.names, "left_out": list(map(str, broken)), "origin": data.origin}
        records.write_json(path / records.DATASET, counts | facts)
    tell([note("data", data_sets.in_words(counts["train"], counts["validation"], len(data.names), data.origin))])
    if broken:
        message = f"{len(broken)} image(s) cannot be read, such as {broken[0]}. {records.DATASET} lists them"
        tell([warning("data", message)])
    return target


def _of_images(layout: image_sets.Layout, share_held_out: float) -> _Data:
    classes = image_sets.listed(layout, share_held_out)
    splits = {
        split: [_Source(Path(path), label, os.fsencode(os.path.basename(path))) for path, label in images]
        for split, images in (("train", classes.train), ("validation", classes.held_out))
    }
    return _Data(classes.names, splits, classes.origin)


def _of_records(found: shards.Shards) -> _Data:
    image, key, first = found.features
    names, splits = dict(enumerate(found.classes or [])), {"train": list[_Source](), "validation": list[_Source]()}
    most = len(names) or _MOST_CLASSES
    for split, files in ("train", found.train), ("validation", found.validation):
        for path, place in ((file, place) for file in files for place in shards.places(file)):
            stored = tfrecord_files.features_of(shards.read(path, place))
            label = stored.get(key)
            if not (isinstance(label, int) and 0 <= label - first < most):
                message = (
                    f"{path}, at byte {place[0]}: {key} is {label!r}, but must be from {first} to {most - 1 + first}"
                )
                raise InputError("data", message, "copy or make the file again")
            names.setdefault(label - first, os.fsdecode(_text(stored, "image/class/synset", "image/class/text")))
            name = _text(stored, "image/filename", "file_name")
            splits[split].append(_Source(path, label - first, name, place, image))
    return _Data([names.get(label) or str(label + first) for label in range(max(names) + 1)], splits, found.origin)


def _text(stored: dict[str, bytes | int], *keys: str) -> bytes:
    return next((value for key in keys if isinstance(value := stored.get(key), bytes) and value), b"")


def _write(path: Path, images: Sequence[_Source], names: list[str]) -> list[_Source]:
    broken = []
    with path.open("wb") as file:
        for image in images:
            if (jpeg := _as_jpeg(image)) is None:
                broken.append(image)
                continue
            features: dict[str, bytes | int] = {"encoded": jpeg[0], "format": b"JPEG", "colorspace": b"RGB"}
            features |= {"filename": image.name, "class/synset": os.fsencode(names[image.label])}
            features |= {"width": jpeg[1], "height": jpeg[2], "channels": 3, "class/label": image.label + 1}
            file.write(tfrecord_files.record({f"image/{key}": value for key, value in features.items()}))
    return broken


def _as_jpeg(source: _Source) -> tuple[bytes, int, int] | None:
    """An upright RGB JPEG goes in as it is, and anything else is made one."""
    from PIL import Image, ImageOps

    try:
        content = source.content()
        with Image.open(io.BytesIO(content)) as image:
            image.load()
            if (image.format, image.mode, image.getexif().get(_ORIENTATION, 1)) == ("JPEG", "RGB", 1):
                return content, *image.size
            upright, encoded = ImageOps.exif_transpose(image).convert("RGB"), io.BytesIO()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    upright.save(encoded, "JPEG", quality=95)
    return encoded.getvalue(), *upright.size
