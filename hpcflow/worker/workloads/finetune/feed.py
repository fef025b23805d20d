"""Its input: image files, read as they are needed."""

import hashlib
import os
import sys
from typing import Any, Iterator, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker import pipelines, schedule
from hpcflow.worker.dataset import Batch, Feed, Share
from hpcflow.worker.engines import Engine
from hpcflow.worker.frameworks import v1
from hpcflow.worker.image_files import LIMIT_BYTES, Classes, Labelled
from hpcflow.worker.problem import Problem

_LEAST_AREA = 0.6


class ImageFiles(Feed):
    def __init__(self, classes: Classes, engine: Engine, size: int) -> None:
        self._framework, self.name, self.image_shape = engine.framework, "images", (size, size, 3)
        self._train, self._held_out = (self._readable(files, engine) for files in (classes.train, classes.held_out))
        if not self._held_out:
            raise Problem("no image is left to test on", "give each class at least two that can be read")
        self.examples = len(self._train)
        listing = repr((size, classes.names, [(path.name, label) for path, label in self._train]))
        self.identity = hashlib.sha256(listing.encode()).hexdigest()[:16]

    def _readable(self, files: Labelled, engine: Engine) -> Labelled:
        """Collections from the web have a few broken files, and one must not end an epoch hours in."""
        decode = self._framework.compile(lambda name: pipelines.from_any(v1.read_file(name), 8), (tf.string, []))
        broken = np.zeros(len(files))
        for index in range(engine.world.rank, len(files), engine.world.size):
            try:
                broken[index] = files[index][0].stat().st_size > LIMIT_BYTES
                if not broken[index]:
                    decode(os.fsencode(str(files[index][0])))
            except (OSError, tf.errors.OpError):
                broken[index] = 1
        broken = np.array(engine.total(broken.tolist()))
        if broken.any() and engine.world.rank == 0:
            print(f"warning: {broken.sum():.0f} image(s) cannot be read, and are left out; stderr lists them")
            print(*(ascii(str(path)) for (path, _), bad in zip(files, broken) if bad), sep="\n", file=sys.stderr)
        return [file for file, bad in zip(files, broken) if not bad]

    def _batches(self, files: Labelled, batch_size: int, least_area: float) -> Iterator[Batch]:
        def decode(name: Any, label: Any) -> Tuple[Any, Any]:
            return pipelines.from_any(v1.read_file(name), self.image_shape[0], least_area), label

        if files:
            columns = [os.fsencode(str(path)) for path, _ in files], np.array([label for _, label in files], "int64")
            yield from self._framework.iterate(
                pipelines.batched(tf.data.Dataset.from_tensor_slices(columns), decode, batch_size)
            )

    def training(self, share: Share, settings: schedule.Settings, epoch: int, done: int) -> Iterator[Batch]:
        mine = schedule.shard(self.examples, settings.seed, epoch, share.rank, share.size, done)
        return self._batches([self._train[index] for index in mine], settings.batch_size, _LEAST_AREA)

    def testing(self, share: Share, batch_size: int) -> Iterator[Batch]:
        return self._batches(self._held_out[share.rank :: share.size], batch_size, 0.0)
