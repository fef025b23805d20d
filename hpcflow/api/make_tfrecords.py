"""data tfrecords: a folder for each class -> ImageNet's TFRecord format."""

import io
import math
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpcflow import tfrecord_files
from hpcflow.api import PathLike
from hpcflow.findings import InputError, refusing, warning
from hpcflow.lifecycle.prepare import tell
from hpcflow.runs import writer
from hpcflow.worker.format import image_files, records

_IMAGES_IN_A_SHARD, _FEWEST_SHARDS = 1250, 16
_ORIENTATION = 274  # EXIF's tag


def make_tfrecords(
    folder: PathLike, *, out: PathLike | None = None, validation: float = 0.1, shards: int | None = None
) -> Path:
    """Returns the new folder. An image that cannot be read is left out, with a warning."""
    source = Path(os.path.abspath(os.path.expanduser(folder)))
    target = Path(out).expanduser().absolute() if out else source.with_name(f"{source.name}-tfrecords")
    with refusing("data"):
        classes = image_files.classes_in(source, validation)
    counts, broken = {}, list[Path]()
    with writer.new_folder(target) as path, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for split, images in (("train", classes.train), ("validation", classes.held_out)):
            usual = max(_FEWEST_SHARDS, math.ceil(len(images) / _IMAGES_IN_A_SHARD))
            count = max(1, min(len(images), (split == "train" and shards) or usual))
            mixed = random.Random(0).sample(images, len(images))  # A worker reads only some of the files.
            (path / split).mkdir()
            files = [path / split / f"{split}-{index:05}-of-{count:05}" for index in range(count)]
            parts = [mixed[index::count] for index in range(count)]
            failed = [one for ones in pool.map(_write, files, parts, [classes.names] * count) for one in ones]
            counts[split], broken = len(images) - len(failed), broken + failed
            if not counts[split]:
                raise InputError("data", f"{source} has no readable image for {split}", "give each class at least two")
        records.write_json(
            path / records.DATASET, counts | {"classes": classes.names, "left_out": list(map(str, broken))}
        )
    if broken:
        tell(
            [
                warning(
                    "data", f"{len(broken)} image(s) cannot be read, such as {broken[0]}; {records.DATASET} lists them"
                )
            ]
        )
    return target


def _write(path: Path, images: image_files.Labelled, names: list[str]) -> list[Path]:
    broken = []
    with path.open("wb") as file:
        for image, label in images:
            if (jpeg := _as_jpeg(image)) is None:
                broken.append(image)
                continue
            features: dict[str, bytes | int] = {"encoded": jpeg[0], "format": b"JPEG", "colorspace": b"RGB"}
            features |= {"filename": os.fsencode(image.name), "class/synset": os.fsencode(names[label])}
            features |= {"width": jpeg[1], "height": jpeg[2], "channels": 3, "class/label": label + 1}
            file.write(tfrecord_files.record({f"image/{key}": value for key, value in features.items()}))
    return broken


def _as_jpeg(path: Path) -> tuple[bytes, int, int] | None:
    """An upright RGB JPEG goes in as it is, and anything else is made one."""
    from PIL import Image, ImageOps

    try:
        if path.stat().st_size > image_files.LIMIT_BYTES:
            return None
        with Image.open(path) as image:
            image.load()
            if (image.format, image.mode, image.getexif().get(_ORIENTATION, 1)) == ("JPEG", "RGB", 1):
                return path.read_bytes(), *image.size
            upright, encoded = ImageOps.exif_transpose(image).convert("RGB"), io.BytesIO()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    upright.save(encoded, "JPEG", quality=95)
    return encoded.getvalue(), *upright.size
