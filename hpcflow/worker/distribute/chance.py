"""Random numbers: the same on every rank for what makes and orders the data, and a rank's own within its share.

If all ranks drew the same noise, a GAN's batch would hold each made-up example several times.
"""

import contextlib
import itertools
import os
import random
import threading
from typing import Any, Callable, Iterator

from hpcflow.worker.distribute import places
from hpcflow.worker.distribute.meeting import meeting
from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement

_FACT, _LARGEST = "shared_seed", 2**31 - 1


class _Mode(threading.local):
    own = False
    alike_in_graphs = False


_mode, _operations = _Mode(), itertools.count(1)
_seed = 0


def seed_alike() -> None:
    """For a script that sets no seed. One that does overrules this."""
    global _seed
    _seed = meeting().agree("the script's start", None if placement.rank() else _of_this_run(), lambda seeds: seeds[0])
    records.add_training_facts(**{_FACT: _seed})
    random.seed(_seed)

    def seed_numpy(module: Any) -> None:
        module.seed(_seed)
        # Each generator that is made without a seed asks this for one.
        module.bit_generator.randbits = random.Random(_seed + 1).getrandbits

    places.on_import(r"numpy\.random", seed_numpy)


def _of_this_run() -> int:
    """An attempt keeps the seed of those before it, so that it splits its data as they did."""
    for path in sorted(records.run_folder().glob(f"attempt_*/worker_0/{records.TRAINING}")):
        with contextlib.suppress(OSError, ValueError, KeyError):
            return int(records.read_own_json(path)[_FACT])
    return int.from_bytes(os.urandom(3), "big") + 1


@contextlib.contextmanager
def own() -> Iterator[None]:
    """What is traced within this draws other numbers on each rank."""
    before, _mode.own = _mode.own, True
    try:
        yield
    finally:
        _mode.own = before


def set_alike_in_graphs(alike: bool) -> None:
    """For Keras 2's shuffle of arrays. As a rule it would make a tf.data function repeat its numbers in each epoch."""
    _mode.alike_in_graphs = alike


def _offset() -> int:
    return placement.rank() * 1_000_003 % _LARGEST if _mode.own else 0


def operation_seeds(original: Callable[..., Any], seed: Any) -> Any:
    import tensorflow as tf

    first, second = original(seed)
    if first is not None:
        return (first, (second + _offset()) % _LARGEST) if _offset() else (first, second)
    in_main = threading.current_thread() is threading.main_thread()
    alike = in_main and not _mode.own and (_mode.alike_in_graphs or tf.executing_eagerly())
    return (_seed, next(_operations)) if alike else (None, None)


def generator_key(original: Callable[..., Any], generator: Any, key: Any) -> Any:
    import tensorflow as tf

    key = original(generator, key)
    return tf.bitwise.bitwise_xor(key, tf.constant(_offset(), key.dtype)) if _offset() else key


def next_seed(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """The generator's own state stays the same on all ranks, and so suits any number of them after a restart."""
    seed = original(*given, **named)
    return seed + [_offset(), 0] if _offset() else seed  # noqa: RUF005 - it is a tensor
