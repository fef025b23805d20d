"""Its input: image files, read as they are needed."""

import contextlib
import hashlib
import os
import sys
from pathlib import Path
from typing import Any, Iterator, List, NamedTuple, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.format.image_files import LIMIT_BYTES, Classes, Labelled
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.images import exif, pipelines
from hpcflow.worker.training import schedule
from hpcflow.worker.training.dataset import Batch, Feed, Share
from hpcflow.worker.training.frameworks import v1

_LEAST_AREA = 0.6


class _Image(NamedTuple):
    path: Path
    label: int
    orientation: int


class ImageFiles(Feed):
    def __init__(self, classes: Classes, engine: Collectives, size: int) -> None:
        self._framework, self.name, self.image_shape = engine.framework, "images", (size, size, 3)
        self._train, self._held_out = (self._readable(files, engine) for files in (classes.train, classes.held_out))
        if not self._held_out:
            raise Problem("no image is left to test on", "give each class at least two that can be read")
        self.examples = len(self._train)
        listing = repr((size, classes.names, [(image.path.name, image.label) for image in self._train]))
        self.identity = hashlib.sha256(listing.encode()).hexdigest()[:16]

    def _readable(self, files: Labelled, engine: Collectives) -> List[_Image]:
        """Collections from the web have a few broken files, and one must not end an epoch hours in."""
        decode = self._framework.compile(
            lambda name: pipelines.from_any(v1.read_file(name), tf.constant(exif.UPRIGHT), 8), (tf.string, [])
        )
        orientations = [0] * len(files)  # A broken file's stays so.
        for index in range(engine.world.rank, len(files), engine.world.size):
            path = files[index][0]
            with contextlib.suppress(OSError, tf.errors.OpError):
                if path.stat().st_size <= LIMIT_BYTES:
                    decode(os.fsencode(str(path)))
                    with path.open("rb") as file:
                        orientations[index] = exif.orientation(file)
        images = [_Image(*file, round(one)) for file, one in zip(files, engine.total(orientations))]
        broken = [ascii(str(image.path)) for image in images if not image.orientation]
        if broken and engine.world.rank == 0:
            print(f"warning: {len(broken)} image(s) cannot be read, and are left out; stderr lists them")
            print(*broken, sep="\n", file=sys.stderr)
        return [image for image in images if image.orientation]

    def _batches(self, images: List[_Image], batch_size: int, least_area: float) -> Iterator[Batch]:
        def decode(name: Any, label: Any, orientation: Any) -> Tuple[Any, Any]:
            return pipelines.from_any(v1.read_file(name), orientation, self.image_shape[0], least_area), label

        if images:
            paths, labels, orientations = zip(*images)
            columns = [os.fsencode(str(path)) for path in paths], np.array(labels, "int64"), list(orientations)
            yield from self._framework.iterate(
                pipelines.batched(tf.data.Dataset.from_tensor_slices(columns), decode, batch_size)
            )

    def training(self, share: Share, settings: schedule.Settings, epoch: int, done: int) -> Iterator[Batch]:
        mine = schedule.shard(self.examples, settings.seed, epoch, share.rank, share.size, done)
        return self._batches([self._train[index] for index in mine], settings.batch_size, _LEAST_AREA)

    def testing(self, share: Share, batch_size: int) -> Iterator[Batch]:
        return self._batches(self._held_out[share.rank :: share.size], batch_size, 0.0)
