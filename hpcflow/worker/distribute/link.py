"""Sums gradients over the ranks, inside the graph, in a few large messages."""

import functools
import os
import time
import zlib
from typing import Any, Dict, Iterator, List

import numpy as np
import tensorflow as tf

from hpcflow.worker import engines
from hpcflow.worker.distribute import runtime
from hpcflow.worker.distribute.ring import Ring
from hpcflow.worker.engines import transport
from hpcflow.worker.supervision import placement

MARK = "hpcflow_exchange"  # in the name of each operation that sends gradients
_BUCKET_BYTES = 2**25  # The last layers' gradients travel while the others are still being made.
_LARGE_BYTES = 2**20  # To join such a tensor with others takes longer than to send it by itself.


class Link:
    def __init__(self) -> None:
        #: The messages of the steps that have been traced, by name.
        self.messages: Dict[str, List[Any]] = {}

    def total(self, tensors: List[Any], counts: Any, name: str) -> List[Any]:
        """Each summed over the ranks for which `counts` is true. `name` tells a step's several calls apart."""
        totals = list(tensors)
        for number, bucket in enumerate(_buckets(tensors)):
            groups = self._groups(tensors, bucket)
            flats = [
                tf.concat([tf.reshape(tf.cast(tensors[i], _wide(tensors[i])), [-1]) for i in one], 0) for one in groups
            ]
            for group, summed in zip(groups, self._exchange(flats, counts, f"{name}_{number}")):
                parts = tf.split(summed, [tensors[place].shape.num_elements() for place in group])
                for place, part in zip(group, parts):
                    totals[place] = tf.cast(tf.reshape(part, tensors[place].shape), tensors[place].dtype)
        return totals

    def seconds_of_a_step(self) -> float:
        """What its messages take with nothing else to do. Every rank calls it."""
        seconds = 0.0
        for name, specs in self.messages.items():
            zeros, tries = [tf.zeros(spec.shape, spec.dtype) for spec in specs], []
            for _ in range(3):
                started = time.monotonic()
                self._sum(zeros, tf.constant(True), f"{MARK}_{name}")[-1][:1].numpy()
                tries.append(time.monotonic() - started)
            seconds += min(tries)
        return seconds

    def _exchange(self, flats: List[Any], counts: Any, name: str) -> Any:
        """A loss may hold a gradient. Each rank's loss then depends on all the parts, so its slopes are summed too."""
        self.messages[name] = [tf.TensorSpec(flat.shape, flat.dtype) for flat in flats]

        def back(*slopes: Any) -> Any:
            shaped = [tf.ensure_shape(slope, flat.shape) for slope, flat in zip(slopes, flats)]
            return self._exchange(shaped, counts, f"{name}_back")

        return tf.custom_gradient(lambda *own: (self._sum(list(own), counts, f"{MARK}_{name}"), back))(*flats)

    def _groups(self, tensors: List[Any], bucket: List[int]) -> List[List[int]]:
        """The tensors of a bucket that are joined into one."""
        return [bucket]

    def _sum(self, flats: List[Any], counts: Any, name: str) -> List[Any]:
        (flat,) = flats
        flat = tf.where(counts, flat, tf.zeros([], flat.dtype))
        return [tf.ensure_shape(self._collective(flat, f"{name}_{flat.shape[0]}_{flat.dtype.name}"), flat.shape)]

    def _collective(self, flat: Any, name: str) -> Any:
        raise NotImplementedError


class _OfTensorFlow(Link):
    def __init__(self) -> None:
        super().__init__()
        on_gpu = bool(tf.config.list_logical_devices("GPU"))
        self._device = "/GPU:0" if on_gpu else "/CPU:0"
        self._hint = "nccl" if on_gpu and os.environ.get("HPCFLOW_NCCL") != "0" else "ring"
        with tf.device(self._device):
            self._order = tf.Variable(0.0, trainable=False)  # NCCL needs all ranks to start them in one order.
        transport.record(on_gpu, self._hint == "nccl", otherwise="gRPC")

    def _collective(self, flat: Any, name: str) -> Any:
        with tf.device(self._device):
            return tf.raw_ops.CollectiveReduceV2(
                input=flat,
                group_size=placement.planned_workers(),
                group_key=1,
                # TensorFlow ties a key to a shape for good. A count would not do: ranks trace at different times.
                instance_key=zlib.crc32(name.encode()) >> 1,
                ordering_token=[self._order.handle],
                merge_op="Add",
                final_op="Id",
                communication_hint=self._hint,
                name=name,
            )


class _OfHorovod(Link):
    def __init__(self) -> None:
        super().__init__()
        import horovod.tensorflow as horovod

        horovod.init()
        self._horovod = horovod

    def _collective(self, flat: Any, name: str) -> Any:
        return self._horovod.allreduce(flat, op=self._horovod.Sum, name=name)


class _OfSockets(Link):
    def __init__(self) -> None:
        super().__init__()
        self._ring, self._order = Ring(), tf.Variable(0.0, trainable=False)
        transport.record(False, False, otherwise="TCP")

    def _groups(self, tensors: List[Any], bucket: List[int]) -> List[List[int]]:
        large = [place for place in bucket if _bytes(tensors[place]) >= _LARGE_BYTES]
        small = [place for place in bucket if place not in large]
        return [[place] for place in large] + ([small] if small else [])

    def _sum(self, flats: List[Any], counts: Any, name: str) -> List[Any]:
        def summed(order: Any, counts: bool, *arrays: Any) -> List[Any]:
            return [order, *(self._ring.total(array if counts else np.zeros_like(array)) for array in arrays)]

        # The variable keeps these calls in their order, also where one is in a branch or a loop and another is not.
        inputs = [self._order.read_value(), counts, *flats]
        order, *totals = tf.numpy_function(summed, inputs, [tf.float32, *(one.dtype for one in flats)], name=name)
        self._order.assign(tf.ensure_shape(order, []))
        return [tf.ensure_shape(total, flat.shape) for total, flat in zip(totals, flats)]


def _wide(tensor: Any) -> Any:
    """Half precision would overflow in a sum."""
    return tf.float64 if tensor.dtype == tf.float64 else tf.float32


def _bytes(tensor: Any) -> int:
    return int(tensor.shape.num_elements() * _wide(tensor).size)


def _buckets(tensors: List[Any]) -> Iterator[List[int]]:
    for dtype in (tf.float32, tf.float64):
        places: List[int] = []
        size = 0
        for place in reversed(range(len(tensors))):
            if _wide(tensors[place]) == dtype:
                places.append(place)
                size += _bytes(tensors[place])
            if places and (size >= _BUCKET_BYTES or place == 0):
                yield places
                places, size = [], 0


@functools.lru_cache(maxsize=None)
def link() -> Link:
    if engines.chosen().USES_MPI:
        return _OfHorovod()
    return _OfTensorFlow() if runtime.has_collectives() else _OfSockets()
