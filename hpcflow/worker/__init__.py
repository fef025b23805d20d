"""What runs inside a job. A user's script may call what `__all__` names, also outside a run.

This package is copied into every run folder and runs on the site's Python, so it keeps to Python 3.6 and imports
nothing from the rest of hpcflow.
"""

from pathlib import Path
from typing import Any

from hpcflow.worker.format import records

__all__ = ["keras_callback", "log", "output_dir", "should_stop"]


def output_dir() -> Path:
    """This worker's own folder in the run. Outside a run, the current folder."""
    return records.output_folder() if records.in_a_run() else Path.cwd()


def log(*more: Any, **metrics: Any) -> None:
    """Record numbers for the summary, given by name or in a dict. `epoch`, counted from 1, or `step` makes a curve.

    It raises nothing: what cannot be recorded is named on stderr.
    """
    if records.in_a_run():
        from hpcflow.worker import logbook

        logbook.add(*more, metrics)


def keras_callback(checkpoint: bool = True) -> Any:
    """Logs each epoch and, with `checkpoint`, lets `fit` survive time limits and preemption."""
    from hpcflow.worker.keras.callback import Callback  # Imports TensorFlow.

    return Callback(checkpoint)


def should_stop() -> bool:
    """For a loop of one's own: true on all ranks at the same call, once time is nearly up.

    Every rank calls it once a step. When it is true, save and leave: the job is then requeued, not completed.
    """
    if not records.in_a_run():
        return False
    from hpcflow.worker.supervision import agreement

    return agreement.should_stop()
