"""Keeps the state of Python's and NumPy's generators, and names the randomness whose state cannot be kept."""

import contextlib
import inspect
import random
import threading
from typing import Any, Dict, Iterator, Set

import numpy as np
from tensorflow.python.framework import random_seed

from hpcflow.worker.keras import notices


def read() -> Dict[str, Any]:
    kind, keys, *rest = np.random.get_state()
    return {"python": random.getstate(), "numpy": (kind, np.asarray(keys).tolist(), *rest)}


def write(saved: Dict[str, Any], before_replay: Dict[str, Any]) -> None:
    """One that the input has drawn from is right already, from the replay, and a thread may be reading ahead."""
    now = read()
    if now["python"] == before_replay["python"]:
        random.setstate(saved["python"])
    if now["numpy"] == before_replay["numpy"]:
        np.random.set_state(saved["numpy"])


def is_seeded() -> bool:
    # With a seed of the operation's own, it has no side effect.
    return bool(random_seed.get_seed(1)[0] != random_seed.DEFAULT_GRAPH_SEED)


def name_missing_seed() -> None:
    if not is_seeded():
        notices.once(
            "TensorFlow has no seed, so a shuffled input has a different order after a restart. The epoch that was "
            "interrupted may see some examples twice and others not at all",
            "call keras.utils.set_random_seed(N) at the script's start",
        )


@contextlib.contextmanager
def naming_stateful_operations() -> Iterator[None]:
    """Around a model's first step. Their state lies inside TensorFlow's kernels, and each calls `get_seed`."""
    original, thread = random_seed.get_seed, threading.current_thread()
    users: Set[str] = set()

    def get_seed(seed: Any) -> Any:
        frames = [entry.frame for entry in inspect.stack(0)]
        if threading.current_thread() is thread and not any("initializers" in f.f_code.co_filename for f in frames):
            owners = (frame.f_locals.get("self") for frame in frames)
            users.update([type(one).__name__ for one in owners if hasattr(type(one), "trainable_weights")][:1])
        return original(seed)

    random_seed.get_seed = get_seed
    try:
        yield
    finally:
        random_seed.get_seed = original
    for user in sorted(users):
        notices.once(
            f"{user} uses tf.random, whose state cannot be saved, so it gets different numbers after a restart",
            "if the result must be exactly the same, use a tf.random.Generator or a Keras SeedGenerator that the "
            "model contains; for Keras 2's layers, call keras.backend.experimental.enable_tf_random_generator()",
        )
