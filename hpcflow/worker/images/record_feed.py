"""Input from TFRecords."""

import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.format import shards
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.format.shards import STANDARD, Features, Shards
from hpcflow.worker.images import decoding, pipelines, survey
from hpcflow.worker.supervision import watchdog
from hpcflow.worker.training.dataset import Batch, Feed, Share
from hpcflow.worker.training.frameworks import v1
from hpcflow.worker.training.schedule import Settings

_OPEN_FILES, _READ_BYTES, _SHUFFLED = 8, 2**22, 4096
_LOCAL_DISKS = ("SLURM_TMPDIR", "LOCAL", "TMPDIR")
_USUAL_CLASSES, _MOST_CLASSES = 1000, 10**5
_MOST_READ_FOR_NAMES = 100_000  # All of ImageNet's validation records, and as many more.


def own_files(files: List[Path], share: Share) -> List[Path]:
    """With fewer files than workers, all read all, and take their turns of the records."""
    return files[share.rank :: share.size] if len(files) >= share.size else files


def _in_turn(files: List[str], turn: Share) -> Any:
    return tf.data.TFRecordDataset(files, buffer_size=_READ_BYTES).shard(turn.size, turn.rank)


def training_images(
    files: List[str],
    turn: Share,
    size: int,
    least_area: float,
    batch: int,
    count: int,
    seed: int,
    features: Features = STANDARD,
) -> Any:
    def decode(record: Any) -> Tuple[Any, Any]:
        encoded, label = parsed(record, features)
        return decoding.decoded(encoded, size, least_area), label

    if turn.size > 1:  # The turns go on from file to file, since one may have fewer records than there are workers.
        records = _in_turn(files, turn)
    else:
        names = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files), seed)
        together = {"num_parallel_calls": min(_OPEN_FILES, len(files))} if hasattr(tf.data, "Options") else {}
        records = names.interleave(
            lambda name: tf.data.TFRecordDataset(name, buffer_size=_READ_BYTES),
            min(_OPEN_FILES, len(files)),
            **together,
        )
    # Files differ in length, and ranks must not.
    return pipelines.batched(records.shuffle(_SHUFFLED, seed).repeat().take(count), decode, batch, ordered=False)


def parsed(record: Any, features: Features = STANDARD) -> Tuple[Any, Any]:
    wanted = {features.image: v1.FixedLenFeature([], tf.string), features.label: v1.FixedLenFeature([], tf.int64)}
    found = v1.parse_single_example(record, wanted)
    return found[features.image], found[features.label] - features.first_label


def _counted(files: List[Path], engine: Collectives) -> int:
    count = 0
    for path in files[engine.world.rank :: engine.world.size]:
        watchdog.note_step()
        count += shards.count_records(path)
    return round(engine.total([count])[0])


def _labels(found: Shards) -> Iterator[Tuple[int, str]]:
    """From 0, each with its class's name if the record has one. The validation records have all classes soonest."""
    for path in found.validation + found.train:
        for place in shards.places(path):
            watchdog.note_step()
            try:
                stored = tf.train.Example.FromString(shards.read(path, place)).features.feature
                (label,) = stored[found.features.label].int64_list.value
            except Exception:  # Each protobuf library has errors of its own.
                message = f"a record of {path} is damaged, or has no {found.features.label}"
                raise Problem(message, "copy or make the file again") from None
            names = [name for key in ("synset", "text") for name in stored[f"image/class/{key}"].bytes_list.value]
            yield label - found.features.first_label, next(filter(None, names), b"").decode(errors="replace")


def _class_names(found: Shards, count: Optional[int]) -> List[str]:
    """Without a count, they end with the highest label. One that is not met keeps its number."""
    names: Dict[int, str] = {}
    for label, name in itertools.islice(_labels(found), _MOST_READ_FOR_NAMES):
        if 0 <= label < (count or _MOST_CLASSES):
            names.setdefault(label, name)
        if count and (len(names) == count or not name):
            break
    labels = range(count or max([1, *names]) + 1)
    return [names.get(label) or str(label + found.features.first_label) for label in labels]


class Records(Feed):
    name = "TFRecords"

    def __init__(self, found: Shards, engine: Collectives, reading: decoding.Reading) -> None:
        self._shards, self._framework, self._reading = found, engine.framework, reading
        self._copies: Dict[Path, Path] = {}
        known = self._surveyed(engine)
        self.examples, self.validation_examples, names = known["train"], known["validation"], known["classes"]
        more = range(len(names), reading.classes or 0)
        self.classes = [*names[: reading.classes], *(str(label + found.features.first_label) for label in more)]
        self.image_shape, self.whole_batches = (reading.size, reading.size, 3), reading.from_scratch
        self.identity = repr((self.examples, len(self.classes), reading.size, reading.least_area))

    def _surveyed(self, engine: Collectives) -> Dict[str, Any]:
        found, reading = self._shards, self._reading
        said = {"train": found.examples, "validation": found.validation_examples, "classes": found.classes}
        if all(said.values()):
            return said
        count = reading.classes or (_USUAL_CLASSES if reading.from_scratch else None)
        files = found.train + found.validation
        known = survey.recalled(engine, lambda: (said, count, [(path.name, path.stat().st_size) for path in files]))
        if "train" not in known:
            known["train"] = found.examples or _counted(found.train, engine)
            known["validation"] = found.validation_examples or _counted(found.validation, engine)
            known["classes"] = found.classes or survey.from_first_rank(engine, lambda: _class_names(found, count))
            survey.keep(engine, known)
        return known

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
        count, seed = self.count(share.size, settings.batch_size, done), hash((settings.seed, epoch, done)) % 2**31
        size, least_area, features = self._reading.size, self._reading.least_area, self._shards.features
        return self._checked(training_images(files, turn, size, least_area, settings.batch_size, count, seed, features))

    def testing(self, share: Share, batch_size: int) -> Iterator[Batch]:
        def decode(record: Any) -> Tuple[Any, Any]:
            encoded, label = parsed(record, self._shards.features)
            return decoding.decoded(encoded, self._reading.size), label

        records = _in_turn(*self._mine(self._shards.validation, share))
        return self._checked(pipelines.batched(records, decode, batch_size))

    def _checked(self, dataset: Any) -> Iterator[Batch]:
        """On a GPU, a label that is out of range gives only a loss that is not a number."""
        first, count = self._shards.features.first_label, len(self.classes)
        try:
            for images, labels in self._framework.iterate(dataset):
                if not 0 <= np.min(labels) <= np.max(labels) < count:
                    found = f"{np.min(labels) + first} to {np.max(labels) + first}"
                    message = f"the labels must run from {first} to {count - 1 + first}, but a batch has {found}"
                    fix = f"number the labels from {first} in this format, and give resnet50 the correct --classes"
                    raise Problem(message, fix)
                yield images, labels
        except (tf.errors.DataLossError, tf.errors.InvalidArgumentError) as failure:
            said = " ".join(failure.message.split())[:400]
            raise Problem(f"a record is damaged or contains no image: {said}", "copy or make the data again") from None
