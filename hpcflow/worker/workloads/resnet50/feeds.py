"""Its input: TFRecords, or one random batch over and over."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.images import pipelines
from hpcflow.worker.training.dataset import Batch, Feed, Share
from hpcflow.worker.training.frameworks import v1
from hpcflow.worker.training.schedule import Settings
from hpcflow.worker.workloads.resnet50.shards import Shards, count_records

_OPEN_FILES, _READ_BYTES, _SHUFFLED = 8, 2**22, 4096
_LOCAL_DISKS = ("SLURM_TMPDIR", "LOCAL", "TMPDIR")


def own_files(files: List[Path], share: Share) -> List[Path]:
    """With fewer files than workers, all read all, and take their turns of the records."""
    return files[share.rank :: share.size] if len(files) >= share.size else files


def training_images(
    files: List[str], turn: Share, size: int, least_area: float, batch: int, count: int, seed: int
) -> Any:
    def read(name: Any) -> Any:
        return tf.data.TFRecordDataset(name, buffer_size=_READ_BYTES).shard(turn.size, turn.rank)

    def decode(record: Any) -> Tuple[Any, Any]:
        encoded, label = parsed(record)
        return pipelines.from_jpeg(encoded, size, least_area), label

    names = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files), seed)
    together = {"num_parallel_calls": pipelines.parallelism()} if hasattr(tf.data, "Options") else {}
    records = names.interleave(read, min(_OPEN_FILES, len(files)), **together).shuffle(_SHUFFLED, seed)
    # Files differ in length, and ranks must not.
    return pipelines.batched(records.repeat().take(count), decode, batch, ordered=False)


def parsed(record: Any) -> Tuple[Any, Any]:
    wanted = {"image/encoded": v1.FixedLenFeature([], tf.string), "image/class/label": v1.FixedLenFeature([], tf.int64)}
    features = v1.parse_single_example(record, wanted)
    return features["image/encoded"], features["image/class/label"] - 1  # The format counts from 1.


class Records(Feed):
    def __init__(self, shards: Shards, engine: Collectives, size: int, least_area: float, classes: int) -> None:
        self._shards, self._framework, self._least_area, self._classes = shards, engine.framework, least_area, classes
        self._copies: Dict[Path, Path] = {}
        mine = shards.train[engine.world.rank :: engine.world.size]
        self.examples = shards.examples or round(engine.total([sum(map(count_records, mine))])[0])
        self.name, self.image_shape = "TFRecords", (size, size, 3)
        self.identity = repr((self.examples, classes, size, least_area))

    @contextlib.contextmanager
    def staged(self, share: Share) -> Iterator[None]:
        """On the node's own disk, for as long as the block lasts."""
        disk = next((os.environ[name] for name in _LOCAL_DISKS if os.path.isdir(os.environ.get(name, ""))), None)
        with tempfile.TemporaryDirectory(prefix="hpcflow-", dir=disk) as folder:
            for path in own_files(self._shards.train, share) + own_files(self._shards.validation, share):
                try:
                    self._copies[path] = Path(shutil.copyfile(str(path), os.path.join(folder, path.name)))
                except OSError as failure:
                    raise Problem(f"cannot stage {path} in {folder}: {failure.strerror}", "leave out --stage") from None
            yield

    def _mine(self, files: List[Path], share: Share) -> Tuple[List[str], Share]:
        names = [str(self._copies.get(path, path)) for path in own_files(files, share)]
        return names, Share(0, 1) if len(files) >= share.size else share

    def training(self, share: Share, settings: Settings, epoch: int, done: int) -> Iterator[Batch]:
        files, turn = self._mine(self._shards.train, share)
        count, seed = (self.examples - done) // share.size, hash((settings.seed, epoch, done)) % 2**31
        size = self.image_shape[0]
        return self._checked(training_images(files, turn, size, self._least_area, settings.batch_size, count, seed))

    def testing(self, share: Share, batch_size: int) -> Iterator[Batch]:
        def decode(record: Any) -> Tuple[Any, Any]:
            encoded, label = parsed(record)
            return pipelines.from_jpeg(encoded, self.image_shape[0]), label

        files, turn = self._mine(self._shards.validation, share)
        records = tf.data.TFRecordDataset(files, buffer_size=_READ_BYTES).shard(turn.size, turn.rank)
        return self._checked(pipelines.batched(records, decode, batch_size))

    def _checked(self, dataset: Any) -> Iterator[Batch]:
        """On a GPU, a label that is out of range gives only a loss that is not a number."""
        for images, labels in self._framework.iterate(dataset):
            if not 0 <= np.min(labels) <= np.max(labels) < self._classes:
                found = f"{np.min(labels) + 1} to {np.max(labels) + 1}"
                message = f"the labels must run from 1 to {self._classes}, but a batch has {found}"
                raise Problem(message, "give --classes, and count labels from 1, as ImageNet's TFRecords do")
            yield images, labels


class Synthetic(Feed):
    """For measuring the model and the network, without the disk."""

    def __init__(self, examples: int, size: int, batch_size: int, classes: int, rank: int) -> None:
        self.name, self.identity, self.examples = "synthetic", repr((size, classes)), examples
        self.image_shape, random = (size, size, 3), np.random.RandomState(rank)
        self._images = random.randint(0, 256, (batch_size, size, size, 3), "uint8")
        self._labels = random.randint(0, classes, batch_size, "int64")

    def training(self, share: Share, settings: Settings, epoch: int, done: int) -> Iterator[Batch]:
        for left in range((self.examples - done) // share.size, 0, -settings.batch_size):
            yield self._images[:left], self._labels[:left]

    def testing(self, share: Share, batch_size: int) -> Iterator[Batch]:
        yield self._images, self._labels
