"""Gives a step this rank's share of each batch, and sees to it that all ranks' shares are of the same batch.

Keras builds its input as it would for one worker, so the batches and their order are the script's own. Where the ranks
turn out to hold different batches, that of the first rank that has one is sent round.
"""

import itertools
import zlib
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.distribute import advice, pipelines, private
from hpcflow.worker.distribute.meeting import Message, meeting
from hpcflow.worker.distribute.pipelines import Flat, Form, leaves
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.format.conventions import ALONE
from hpcflow.worker.keras import notices

_KEY = "hpcflow's share "
_FIRST_CHECKS, _SAMPLED = 2, 2**14
_feeds: Dict[int, "Feed"] = {}
_numbers = itertools.count(1)
_layouts: Dict[str, Any] = {}  # An element names its own, so that Keras traces its function anew for another.


class Feed:
    def __init__(self, form: Form) -> None:
        self.number, self._work = next(_numbers), form.work
        self._has_differed = False
        _feeds[self.number] = self

    def close(self) -> None:
        del _feeds[self.number]

    def settled(self, index: int, whole: Flat, share: Flat) -> Tuple[Flat, int, int, bool]:
        """The share, its rows, the batch's rows, and whether the next batch is to be compared as well."""
        rank, size = meeting().rank, meeting().size
        lengths = {int(_rows(leaf)) for leaf in whole if leaf.shape.rank != 0}
        if len(lengths) != 1:
            counts = " and ".join(map(str, sorted(lengths))) or "no"
            reason = f"the parts of a batch have {counts} rows, so its examples cannot be told apart"
            refuse(reason, f"give every part one row for each example; or {ALONE}")
        total = lengths.pop()
        holder, total, _, needed, differ = meeting().agree("a batch", _Report(rank, total, digest(whole)), _merged)
        if needed:
            share = self._finished(_dealt(whole, holder, total))
        if differ:
            notices.once(
                "the workers read different batches, so hpcflow sends those of worker 0 to the others. This is slower",
                "call keras.utils.set_random_seed(N), and give the input its own random generator with a fixed seed",
            )
        self._has_differed = differ or (self._has_differed and index > 0)
        advice.on_batch(total, index)
        start, end = _bounds(total, rank, size)
        return share, end - start, total, any(feed._has_differed for feed in _feeds.values())

    def _finished(self, share: Flat) -> Flat:
        for work in self._work:
            share = work.call(share, True)
        return share


class _Report(NamedTuple):
    """The batch of the first rank that has one, among some of the ranks."""

    holder: int
    rows: int
    digest: int
    needed: bool = False  # Another rank has none, or a different one. So this batch is sent round.
    differ: bool = False  # Another rank has a different one.


def _merged(sent: List[Any]) -> _Report:
    reports = [_Report(*one) for one in sent]
    first = min(reports, key=lambda report: (not report.rows, report.holder))
    others = [report for report in reports if (report.rows, report.digest) != (first.rows, first.digest)]
    return first._replace(
        needed=bool(others) or any(report.needed for report in reports),
        differ=any(report.rows for report in others) or any(report.differ for report in reports),
    )


def _dealt(whole: Flat, holder: int, total: int) -> Flat:
    topic, size = "a batch that is sent round", meeting().size
    ranks = range(size) if meeting().rank == holder else ()
    pieces = (part for rank in ranks for part in _parts(_cut(whole, total, rank)))
    mine = Message(topic, blobs=[tf.io.serialize_tensor(part).numpy() for part in pieces])
    count = len(_parts(whole))

    def deal(held: Message) -> Dict[int, Message]:
        return {rank: Message(topic, blobs=held.blobs[rank * count : (rank + 1) * count]) for rank in range(size)}

    blobs = meeting().ask(mine, lambda messages: max(messages, key=lambda one: len(one.blobs)), deal).blobs
    parts = [tf.io.parse_tensor(blob, part.dtype) for blob, part in zip(blobs, _parts(whole))]
    return list(tf.nest.pack_sequence_as([of_any_rows(leaf) for leaf in whole], parts, expand_composites=True))


def digest(flat: Flat) -> int:
    """Of the shapes, and a sample of the values."""
    result = 0
    for part in _parts(flat):
        array = np.asarray(part)
        sample = array.reshape(-1)[:: array.size // _SAMPLED * 2 + 1]
        content = b"\0".join(value[:256] for value in sample) if array.dtype == object else sample.tobytes()
        result = zlib.crc32(repr(array.shape).encode() + content, result)
    return result


def _parts(flat: Flat) -> Flat:
    return list(tf.nest.flatten(flat, expand_composites=True))


def _rows(leaf: Any) -> Any:
    if leaf.shape.rank and leaf.shape[0] is not None:
        return leaf.shape[0]
    return tf.cast(leaf.nrows() if isinstance(leaf, tf.RaggedTensor) else tf.shape(leaf)[0], "int64")


def _bounds(total: Any, rank: int, size: int) -> Tuple[Any, Any]:
    return (total * rank + size - 1) // size, (total * (rank + 1) + size - 1) // size


def _cut(whole: Flat, total: Any, rank: int) -> Flat:
    """A rank that is left without an example gets the last, since a model need not work on none."""
    start, end = _bounds(total, rank, meeting().size)
    least, most = (min, max) if isinstance(total, int) else (tf.minimum, tf.maximum)
    start = most(least(start, total - 1), total * 0)
    end = most(end, start + 1)

    def of(leaf: Any) -> Any:
        if not isinstance(leaf, tf.SparseTensor):
            return leaf if leaf.shape.rank == 0 else leaf[start:end]
        rest = leaf.dense_shape[1:]
        first, count = ([tf.cast(number, "int64")] for number in (start, end - start))
        part = tf.sparse.slice(leaf, tf.concat([first, rest * 0], 0), tf.concat([count, rest], 0))
        return tf.nest.pack_sequence_as(of_any_rows(leaf), _parts([part]), expand_composites=True)

    return [of(leaf) for leaf in whole]


def of_any_rows(leaf: Any) -> Any:
    """The type of a tensor, or of such a type, with no fixed number of rows."""
    spec = leaf if isinstance(leaf, tf.TypeSpec) else tf.type_spec_from_value(leaf)
    shape = [None, *spec.shape[1:]] if spec.shape.rank else spec.shape
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return (tf.SparseTensorSpec if isinstance(spec, tf.SparseTensorSpec) else tf.TensorSpec)(shape, spec.dtype)


def _element(number: int, index: Any, always_checked: bool, whole: Flat) -> Tuple[Any, Any, Any]:
    rank, size = meeting().rank, meeting().size
    total = next((_rows(leaf) for leaf in whole if leaf.shape.rank != 0), 0)
    start, end = _bounds(total, rank, size)
    checked = tf.logical_or(always_checked, index < _FIRST_CHECKS)
    facts = tf.stack([tf.cast(fact, "int64") for fact in (number, index, checked, end - start, total)])
    return facts, tuple(whole), tuple(_cut(whole, total, rank))


def shared_out(dataset: Any, ahead: int, is_of_keras_2: bool) -> Tuple[Any, Feed]:
    """A dataset of the same length, whose elements `Taken` understands. `ahead` is how many are to be read early."""
    form = pipelines.for_sharing(dataset)
    lengths = [int(dataset.cardinality()), *(array.shape[0] for array in form.arrays or ())]
    if not meeting().same_everywhere("the length of an input", lengths):
        refuse(
            "the workers' inputs differ in length",
            "check that every worker finds the same files, and that you split the data with a fixed seed",
        )
    if form.arrays and not meeting().same_everywhere("the arrays of an input", digest(form.arrays)):
        form = Form(dataset, batched=True)
    form = form if is_of_keras_2 else pipelines.in_a_common_order(form)
    feed, always_checked = Feed(form), not pipelines.is_repeatable(form)
    result = private.plain_map(
        form.base.enumerate(), lambda index, batch: _element(feed.number, index, always_checked, leaves(batch)), None
    )
    for work in form.work:
        result = pipelines.applied(
            work, result, lambda facts, whole, share, call=work.call: (facts, whole, tuple(call(list(share), True)))
        )
    key = f"{_KEY}{zlib.crc32(repr(dataset.element_spec).encode())}"
    _layouts[key] = dataset.element_spec
    result = private.plain_map(result, lambda *element: {key: element}, None)
    if result.options().deterministic is False:
        options = tf.data.Options()
        options.deterministic = True
        result = result.with_options(options)
    return result.prefetch(ahead), feed


class Taken:
    """This rank's share of an element, which may also be a whole batch, as `train_on_batch` passes it."""

    _of_whole_batches: Optional[Feed] = None
    _doubt: Any = None

    def __init__(self, element: Any) -> None:
        if Taken._of_whole_batches is None:
            with tf.init_scope(), tf.device("/CPU:0"):
                Taken._of_whole_batches, Taken._doubt = Feed(Form(None)), tf.Variable(False, trainable=False)
        key = next(iter(element), "") if isinstance(element, dict) else ""
        with tf.device("/CPU:0"):
            if key in _layouts:
                self.layout, (facts, whole, share) = _layouts[key], element[key]
            else:
                batch = tf.nest.map_structure(
                    lambda leaf: tf.convert_to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, element
                )
                self.layout = tf.nest.map_structure(lambda leaf: of_any_rows(leaf) if leaves(leaf) else None, batch)
                facts, whole, share = _element(Taken._of_whole_batches.number, 0, True, leaves(batch))
            self.as_read = list(share)
            # Keras 3 traces with the batch's own shapes, and so knows the rank where the dataset does not.
            self.specs = [
                of_any_rows(leaf if spec.shape.rank is None else spec) for spec, leaf in zip(leaves(self.layout), share)
            ]
            *parts, self.rows, self.total = tf.cond(
                tf.logical_or(facts[2] > 0, Taken._doubt),
                lambda: self._checked(facts, list(whole), list(share)),
                lambda: [*_parts(list(share)), facts[3], facts[4]],
            )
        self.share = list(tf.nest.pack_sequence_as(self.specs, parts, expand_composites=True))

    def _checked(self, facts: Any, whole: Flat, share: Flat) -> Flat:
        specs = [of_any_rows(leaf) for leaf in (*whole, *share)]
        count = len(whole)

        def check(facts: Any, *parts: Any) -> Flat:
            flat = tf.nest.pack_sequence_as(specs, parts, expand_composites=True)
            number, index = (int(fact) for fact in facts.numpy()[:2])
            with tf.device("/CPU:0"):
                settled, rows, total, doubted = _feeds[number].settled(index, flat[:count], flat[count:])
            return [*_parts(settled), np.int64(rows), np.int64(total), doubted]

        wanted = _parts(self.specs)
        dtypes = [*(spec.dtype for spec in wanted), tf.int64, tf.int64, tf.bool]
        *results, doubted = tf.py_function(check, [facts, *_parts([*whole, *share])], dtypes)
        Taken._doubt.assign(tf.reshape(doubted, []))
        shapes: List[Any] = [*(spec.shape for spec in wanted), [], []]
        return [tf.ensure_shape(result, shape) for result, shape in zip(results, shapes)]
