"""Has the ranks take turns at loading the batches of a `Sequence` or `PyDataset`.

A batch comes whole or not at all, so its loader sends the others their shares. That is done only where it changes
nothing: the batch must depend on its index alone. Otherwise every rank loads every batch.
"""

import collections
import copy
import pickle
import random
import time
import zlib
from typing import Any, Callable, List, Optional

import numpy as np
import tensorflow as tf

from hpcflow.worker.distribute import feed, private
from hpcflow.worker.distribute.meeting import meeting
from hpcflow.worker.keras import notices

_BYTES_PER_SECOND = 2e8  # Loading that is faster than this is not worth sending.
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


def in_turns(given: Any, in_threads_of_keras_2: bool) -> Optional[Any]:
    """A stand-in for it, with `start()`, or None. Keras 2's own threads reshuffle at no certain time."""
    base = next((kind for kind in type(given).__mro__ if private.is_sequence_class(kind)), None)
    if base is None or in_threads_of_keras_2:
        return None
    empty, is_slow = _probe(given)
    is_plain, is_slow = meeting().agree(
        "a Sequence", [empty is not None, is_slow], lambda all: [min(a for a, _ in all), all[0][1]]
    )
    if is_slow and not is_plain:
        notices.once(
            f"every worker loads each whole batch of {type(given).__name__}, because it is random or has state",
            "if loading is slow, augment in the model's layers, or use tf.data",
        )
    return _stand_in(base, given, empty) if is_plain and is_slow else None


def _stand_in(base: Any, sequence: Any, empty: Any) -> Any:
    class InTurns(base):  # type: ignore[misc]
        _is_started = False  # Keras first looks at whole batches, for their shapes.
        _is_in_step = True

        def __init__(self) -> None:
            options = ("workers", "use_multiprocessing", "max_queue_size")
            super().__init__(**{name: getattr(sequence, name) for name in options if hasattr(base, name)})

        def start(self) -> None:
            self._is_started = True
            self._compare()

        def __len__(self) -> int:
            return len(sequence)

        @property
        def num_batches(self) -> Any:
            return sequence.num_batches

        def __getitem__(self, index: int) -> Any:
            is_mine = index % meeting().size == meeting().rank
            return sequence[index] if is_mine or not (self._is_started and self._is_in_step) else empty

        def on_epoch_begin(self) -> None:
            self._after(getattr(sequence, "on_epoch_begin", bool))

        def on_epoch_end(self) -> None:
            self._after(sequence.on_epoch_end)

        def _after(self, hook: Callable[[], Any]) -> None:
            hook()
            self._compare()

        def _compare(self) -> None:
            """Ranks that have shuffled differently mean different examples by one index."""
            state = [_mark(list(vars(sequence).values())), zlib.crc32(pickle.dumps(random.getstate()))]
            self._is_in_step = meeting().same_everywhere("a Sequence's order", state)

    return InTurns()


def _mark(values: List[Any]) -> int:
    """Of what may hold an order: arrays, tables and lists that are as long on every rank."""
    arrays = [np.asarray(value.index) if hasattr(value, "iloc") else value for value in values]
    numeric = [array for array in arrays if isinstance(array, np.ndarray) and array.dtype != object]
    listed = [
        array for array in arrays if isinstance(array, (list, np.ndarray)) and not any(array is one for one in numeric)
    ]
    texts = [
        repr([item for item in one[:: len(one) // 64 + 1] if isinstance(item, (str, int, tuple, np.generic))])
        for one in listed
    ]
    return zlib.crc32(
        repr((feed.digest([array[:: len(array) // 64 + 1] for array in numeric if array.ndim]), texts)).encode()
    )


def _probe(sequence: Any) -> Any:
    """A batch with no rows, if loading one changes nothing; and whether loading takes longer than sending."""
    names = {**getattr(type(sequence).__getitem__, "__globals__", {}), **vars(sequence)}
    if any(isinstance(value, collections.abc.Iterator) for value in vars(sequence).values()):
        return None, False
    generators = [random, np.random, *(value for value in names.values() if isinstance(value, _GENERATORS))]
    states = [_state(generator) for generator in generators]
    try:
        twin = copy.copy(sequence)
        vars(twin).update(
            {
                name: copy.copy(value)
                for name, value in vars(twin).items()
                if isinstance(value, (list, dict, set, collections.deque))
            }
        )
        started = time.monotonic()
        first = tf.nest.map_structure(np.array, twin[0])
        seconds = time.monotonic() - started
        after_first = pickle.dumps([_state(generator) for generator in generators])
        second = tf.nest.map_structure(np.array, twin[0])
        has_drawn = pickle.dumps([_state(generator) for generator in generators]) != after_first
        arrays = tf.nest.flatten(first)
        is_dense = all(array.ndim and array.dtype != object for array in arrays)
        is_plain = is_dense and not has_drawn and feed.digest(arrays) == feed.digest(tf.nest.flatten(second))
        empty = tf.nest.map_structure(lambda array: array[:0], first) if is_plain else None
        return empty, seconds * _BYTES_PER_SECOND > sum(array.nbytes for array in arrays)
    except Exception:  # Keras meets it too, and says it better.
        return None, False
    finally:
        for generator, state in zip(generators, states):
            _set_state(generator, state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)
