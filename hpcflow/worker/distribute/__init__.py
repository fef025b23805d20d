"""`--distribute`: every rank runs a one-GPU Keras script, and together they train its one model.

Each rank reads the script's own batches and keeps its share of their rows (`feed`). The script's own step runs on that
share (`step`), while its gradients and metrics are made those of the whole batch.
docs/explanation/inside-distribute.md has more.
"""

import os

from hpcflow.worker.supervision import placement


def asked_for() -> bool:
    return os.environ.get("HPCFLOW_DISTRIBUTE") == "1"


def active() -> bool:
    """One worker runs the script as it is."""
    return asked_for() and placement.planned_workers() > 1
