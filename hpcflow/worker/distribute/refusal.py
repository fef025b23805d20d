"""Ends a training that cannot be distributed."""

from hpcflow.worker.engines import world
from hpcflow.worker.format.problem import Problem


def refuse(reason: str, fix: str) -> None:
    """It does not return. An exception could be caught by the script, or be buried in one of TensorFlow's."""
    world.leave_at_once(Problem(f"--distribute cannot continue: {reason}", fix))
