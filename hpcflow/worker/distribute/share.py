"""The step that is being traced or run, as the functions that it calls see it."""

import contextlib
import functools
import threading
from typing import Any, Dict, Iterator, List, Optional, Sequence, Set, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.distribute import private
from hpcflow.worker.distribute.flow import Flow
from hpcflow.worker.distribute.meeting import Message, meeting

SUM, MEAN, MOST, LEAST = range(4)  # The mean is by each rank's part of the batch.
_thread = threading.local()


@functools.lru_cache(maxsize=None)
def _counts() -> Any:
    """A variable and not a tensor, so that it reaches a `tf.function` of the script's that was traced earlier."""
    with tf.init_scope(), tf.device("/CPU:0"):
        return tf.Variable([1.0, 1.0], dtype="float64", trainable=False)


def set_counts(own: Any, total: Any) -> None:
    _counts().assign(tf.cast(tf.stack([own, total]), "float64"))


def has_examples() -> Any:
    """A rank that the batch has no example for works on one of another's, and its results do not count."""
    return _counts()[0] > 0


def rows(dtype: Any) -> Any:
    return tf.cast(_counts()[0], dtype)


def portion(dtype: Any) -> Any:
    """The examples that this rank works on, over those of the batch."""
    counts = tf.maximum(_counts(), 1)
    return tf.cast(counts[0] / counts[1], dtype)


class Share:
    def __init__(self, is_analysed: bool) -> None:
        """Only a step that is traced with no fixed batch size `is_analysed`."""
        self.is_analysed = is_analysed
        self.graph: Any = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        self.exchanges = 0
        self.metrics: Any = None
        self.agreed: Set[Any] = set()  # tensors that have come from all the ranks
        self.means: Set[Any] = set()  # figures whose mean over the ranks is known to be the batch's
        self.of_the_batch: Dict[Any, Any] = {}  # for a figure of this share
        self.exchanging_graphs: Set[str] = set()
        self._flows: Dict[Any, Flow] = {}

    def is_outermost(self) -> bool:
        """And not in a branch, a loop or a function of the step's."""
        return self.graph is None or tf.compat.v1.get_default_graph() is self.graph

    def flow(self, graph: Any = None) -> Flow:
        graph = graph or tf.compat.v1.get_default_graph()
        if graph not in self._flows:
            within = self.graph in private.outer_graphs(graph)[1:]
            self._flows[graph] = Flow(graph, self.flow(private.outer_graphs(graph)[1]) if within else None, self.agreed)
        return self._flows[graph]

    def note_exchange(self, results: Sequence[Any]) -> None:
        if self.graph is not None:
            self.agreed.update(tensor.ref() for tensor in results)
            self.exchanging_graphs.update(
                graph.name for graph in private.outer_graphs(results[0].graph)[:-1] if hasattr(graph, "name")
            )

    def combine(self, figures: Sequence[Tuple[Any, int]]) -> List[Any]:
        """Each figure over the ranks, by its rule. They are few, and so go in one message, and not through the GPUs."""
        if not figures:
            return []
        shapes = [tf.TensorShape([]) if tensor.shape.rank is None else tensor.shape for tensor, _ in figures]
        sizes = [shape.num_elements() for shape in shapes]
        rules = np.repeat([rule for _, rule in figures], sizes)
        with tf.device("/CPU:0"):
            parts = [tf.reshape(tf.cast(tf.stop_gradient(tensor), "float64"), [-1]) for tensor, _ in figures]
            message = tf.concat([_counts()[:1], *parts], 0)
            answer = tf.numpy_function(functools.partial(_combined, rules), [message], "float64")
            answer = tf.ensure_shape(answer, [sum(sizes)])
        self.note_exchange([answer])
        return [
            tf.cast(tf.reshape(part, shape), tensor.dtype)
            for part, shape, (tensor, _) in zip(tf.split(answer, sizes), shapes, figures)
        ]


def _combined(rules: Any, mine: Any) -> Any:
    topic = f"a step's {len(mine) - 1} figures"

    def merge(messages: List[Message]) -> Message:
        """As one rank that had all their rows would have sent it."""
        table = np.stack([np.frombuffer(message.blobs[0]) for message in messages])
        weights, values = table[table[:, 0] > 0, 0], table[table[:, 0] > 0, 1:]
        with np.errstate(all="ignore"):
            most, least = values.max(0, initial=-np.inf), values.min(0, initial=np.inf)
            mean = np.where(most == least, most, (values * weights[:, None]).sum(0) / weights.sum())
            result = np.choose(rules, [values.sum(0), mean, most, least])
        return Message(topic, blobs=[np.append(weights.sum(), result).tobytes()])

    return np.frombuffer(meeting().ask(Message(topic, blobs=[mine.tobytes()]), merge).blobs[0])[1:]


def current() -> Optional[Share]:
    return getattr(_thread, "share", None)


@contextlib.contextmanager
def stepping(is_analysed: bool) -> Iterator[Share]:
    _thread.share = Share(is_analysed)
    try:
        yield _thread.share
    finally:
        _thread.share = None
