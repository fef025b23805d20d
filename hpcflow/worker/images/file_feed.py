"""Input from image files, read as they are needed."""

import contextlib
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterator, List, NamedTuple, Sequence, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.format import records
from hpcflow.worker.format.image_files import LIMIT_BYTES
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.images import decoding, exif, pipelines, survey
from hpcflow.worker.supervision import watchdog
from hpcflow.worker.training import schedule
from hpcflow.worker.training.dataset import Batch, Feed, Share
from hpcflow.worker.training.frameworks import v1

_CHECKED_AT_ONCE = 8192  # by each rank, before the result is kept
_CHECK_SIZE, _CHECK_BATCH, _OPENED_AT_ONCE = 8, 32, 16
Listed = Sequence[Tuple[str, int]]


class _Image(NamedTuple):
    path: str
    label: int
    orientation: int  # 0 if it cannot be read


class ImageFiles(Feed):
    name = "images"

    def __init__(
        self, names: List[str], train: Listed, held_out: Listed, engine: Collectives, reading: decoding.Reading
    ) -> None:
        self._framework, self._reading, self.whole_batches = engine.framework, reading, reading.from_scratch
        self.image_shape = (reading.size, reading.size, 3)
        self.classes = names + [str(number + 1) for number in range(len(names), reading.classes or 0)]
        images = self._checked([*train, *held_out], engine)
        self._train = [image for image in images[: len(train)] if image.orientation]
        self._held_out = [image for image in images[len(train) :] if image.orientation]
        if not self._held_out:
            raise Problem("no image is left to test on", "give each class at least two readable images")
        self.examples, self.validation_examples = len(self._train), len(self._held_out)
        # Days of training from scratch are not to start over because one file has become readable.
        counted = images[: len(train)] if reading.from_scratch else self._train
        listing = reading.size, self.classes, [(os.path.basename(image.path), image.label) for image in counted]
        self.identity = survey.digest((*listing, reading.least_area) if reading.from_scratch else listing)

    def _checked(self, files: Listed, engine: Collectives) -> List[_Image]:
        """Collections from the web have a few broken files, and one must not end an epoch hours in."""
        rank, size = engine.world.rank, engine.world.size
        known = survey.recalled(engine, lambda: [(os.path.basename(path), label) for path, label in files])
        orientations = list(map(int, known.get("orientations") or "0" * len(files)))
        left, step = [index for index, found in enumerate(orientations) if not found], _CHECKED_AT_ONCE * size
        for first in range(0, len(left), step):
            if rank == 0 and len(left) > step:
                print(f"checking the images, once for this run: {first:,} of {len(left):,}", flush=True)
            part = left[first : first + step]
            found = [0] * len(part)
            found[rank::size] = self._orientations([files[index][0] for index in part[rank::size]])
            for index, one in zip(part, engine.total(found)):
                orientations[index] = round(one)
            survey.keep(engine, dict(known, orientations="".join(map(str, orientations))))
        broken = [ascii(path) for (path, _), one in zip(files, orientations) if not one]
        if broken and rank == 0:
            print(f"warning: {len(broken)} image(s) cannot be read, and are left out; stderr lists them")
            print(*broken, sep="\n", file=sys.stderr)
        return [_Image(path, label, one) for (path, label), one in zip(files, orientations)]

    def _orientations(self, paths: List[str]) -> List[int]:
        with ThreadPoolExecutor(_OPENED_AT_ONCE) as pool:  # A cluster's file system takes its time over each.
            orientations = list(pool.map(_orientation, paths))
        left = [index for index, found in enumerate(orientations) if found]
        decode = self._framework.compile(
            lambda name: self._decoded(name, exif.UPRIGHT, _CHECK_SIZE, 0), (tf.string, [])
        )
        while left:
            done, images = 0, [_Image(paths[index], 0, exif.UPRIGHT) for index in left]
            with contextlib.suppress(tf.errors.OpError):
                for _, labels in self._batches(images, _CHECK_BATCH, _CHECK_SIZE, 0):
                    watchdog.note_step()
                    done += int(labels.shape[0])
            # The batch that failed is gone through one by one.
            for index in left[done : done + _CHECK_BATCH]:
                try:
                    decode(os.fsencode(paths[index]))
                except tf.errors.OpError:
                    orientations[index] = 0
            left = left[done + _CHECK_BATCH :]
        return orientations

    def _decoded(self, name: Any, orientation: Any, size: int, least_area: float) -> Any:
        if self._reading.from_scratch:
            return decoding.decoded(v1.read_file(name), size, least_area, orientation)
        return pipelines.from_any(v1.read_file(name), tf.convert_to_tensor(orientation), size, least_area)

    def _batches(self, images: List[_Image], batch_size: int, size: int, least_area: float) -> Iterator[Batch]:
        def decode(name: Any, label: Any, orientation: Any) -> Tuple[Any, Any]:
            return self._decoded(name, orientation, size, least_area), label

        if not images:
            return
        paths, labels, orientations = zip(*images)
        columns = list(map(os.fsencode, paths)), np.array(labels, "int64"), np.array(orientations, "int32")
        if tf.__version__.startswith("1."):  # Its graph would keep each epoch's list of files for good.
            once = [zip(*columns)]
            rows = tf.data.Dataset.from_generator(once.pop, (tf.string, tf.int64, tf.int32), ([], [], []))
        else:
            rows = tf.data.Dataset.from_tensor_slices(columns)
        yield from self._framework.iterate(pipelines.batched(rows, decode, batch_size))

    def _read(self, images: List[_Image], batch_size: int, least_area: float) -> Iterator[Batch]:
        done = 0
        try:
            for batch in self._batches(images, batch_size, self._reading.size, least_area):
                done += batch_size
                yield batch
        except tf.errors.OpError as failure:
            suspects = [image.path for image in images[done : done + batch_size]]
            broken = [path for path, found in zip(suspects, self._orientations(suspects)) if not found]
            if not broken:
                raise failure
            fix = f"put it back, or delete {records.SURVEY} in the run's folder so that all images are checked again"
            raise Problem(f"{broken[0]!a} cannot be read any more", fix) from None

    def training(self, share: Share, settings: schedule.Settings, epoch: int, done: int) -> Iterator[Batch]:
        mine = schedule.shard(self.examples, settings.seed, epoch, share.rank, share.size, done)
        images = [self._train[index] for index in mine[: self.count(share.size, settings.batch_size, done)]]
        return self._read(images, settings.batch_size, self._reading.least_area)

    def testing(self, share: Share, batch_size: int) -> Iterator[Batch]:
        return self._read(self._held_out[share.rank :: share.size], batch_size, 0.0)


def _orientation(path: str) -> int:
    watchdog.note_step()
    with contextlib.suppress(OSError):
        facts = os.stat(path)
        if stat.S_ISREG(facts.st_mode) and facts.st_size <= LIMIT_BYTES:
            with open(path, "rb") as file:
                return exif.orientation(file)
    return 0
