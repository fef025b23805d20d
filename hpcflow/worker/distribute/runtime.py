"""Starts TensorFlow on this rank's GPU, and among the other ranks, at the moment when the script would have."""

import os
from typing import Any, Callable

from hpcflow.worker import engines
from hpcflow.worker.distribute import private
from hpcflow.worker.keras import notices
from hpcflow.worker.supervision import placement

PID = os.getpid()
_FEWEST_THREADS = 3  # A step may wait in Python for gradients and for metrics at once, and each such call holds one.
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_OWN_GPU = os.environ.get(_VISIBLE)


def list_devices(original: Callable[..., Any], context: Any, *given: Any, **named: Any) -> Any:
    """A script for one GPU often names it, and then all the ranks of a node would take that one."""
    chosen = os.environ.get(_VISIBLE)
    if _OWN_GPU and chosen not in (_OWN_GPU, "", "-1"):
        os.environ[_VISIBLE] = _OWN_GPU
        notices.once(f"the script's {_VISIBLE} is ignored, because each worker has its own GPU", "none is needed")
    return original(context, *given, **named)


def has_collectives() -> bool:
    """TensorFlow's own, which are the way to NCCL."""
    return bool(placement.planned_gpus_per_node() and not engines.chosen().USES_MPI)


def start(original: Callable[..., Any], context: Any) -> Any:
    type(context).ensure_initialized = original  # Every eager operation calls it.
    _have_enough_threads()
    if os.getpid() == PID and has_collectives():
        private.join_collectives(context)
    return original(context)


def _have_enough_threads() -> None:
    import tensorflow as tf

    given = tf.config.threading.get_inter_op_parallelism_threads() or int(os.environ.get("TF_NUM_INTEROP_THREADS", 0))
    if (given or len(os.sched_getaffinity(0))) < _FEWEST_THREADS:
        tf.config.threading.set_inter_op_parallelism_threads(_FEWEST_THREADS)
