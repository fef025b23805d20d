"""What runs inside a job. A user's script may call what `__all__` names, also outside a run.

This package is copied into every run folder and runs on the site's Python, so it keeps to Python 3.6 and imports
nothing from the rest of hpcflow.
"""

from pathlib import Path
from typing import Any

from hpcflow.worker.format import records

__all__ = ["keras_callback", "log", "output_dir", "should_stop"]


def output_dir() -> Path:
    """Return the folder of this worker inside the run folder. Outside a run, return the current folder."""
    return records.output_folder() if records.in_a_run() else Path.cwd()


def log(*more: Any, **metrics: Any) -> None:
    """Record metrics for the summary. Give them as keyword arguments or in a dict.

    Add `epoch` (counted from 1) or `step` to get a curve. This function never raises an error. If it cannot record a
    value, it says so on stderr. Outside a run, it does nothing.
    """
    if records.in_a_run():
        from hpcflow.worker import logbook

        logbook.add(*more, metrics)


def keras_callback(checkpoint: bool = True) -> Any:
    """Return a callback for Keras's `fit` that records the metrics of each epoch.

    With `checkpoint`, it also saves and restores the training, so that `fit` survives time limits and preemption.
    """
    from hpcflow.worker.keras.callback import Callback  # Imports TensorFlow.

    return Callback(checkpoint)


def should_stop() -> bool:
    """Return true when the time limit is near, or when the job has been told to stop.

    Use this in your own training loop. Every rank must call it once in each step, and all ranks get true at the same
    call. Then save a checkpoint and exit. hpcflow does not count the run as completed, and requeues the job unless you
    cancelled it. Outside a run, the result is always false.
    """
    if not records.in_a_run():
        return False
    from hpcflow.worker.supervision import agreement

    return agreement.should_stop()
