"""Decides whether a job that has just been submitted is waited for, and what Ctrl-C then does to it."""

import importlib
import logging
import time

from hpcflow import interrupts
from hpcflow.lifecycle.cancel import attend
from hpcflow.lifecycle.outcome import fetch
from hpcflow.places.returns import Need
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.worker.format import folders

_TIDYING_SECONDS = 30


def see_through(found: Found, wait: bool | None, progress: bool = False, stops_with_us: bool = False) -> bool:
    """False if it was left to go on. Where `wait` is None, only a job that is attended is waited for."""
    with lookup.staying_there(found.path):
        attended = attend(found.runs(), always=stops_with_us)
    if not (attended if wait is None else wait):
        return False
    _wait(found, attended, progress)
    return True


def _wait(found: Found, attended: bool, progress: bool) -> None:
    try:
        if progress:
            with interrupts.held():  # Python can lose a Ctrl-C that comes during an import.
                importlib.import_module("pandas")  # For the summary, while there is nothing else to do.
        until_finished(found, None, progress)
    except KeyboardInterrupt:
        if not attended:  # One that is will be stopped as this passes up.
            logging.getLogger("hpcflow").info("The job continues. To stop it: hpcflow cancel %s", found.shell_path)
        raise


def until_finished(found: Found, timeout_seconds: float | None, progress: bool) -> None:
    with interrupts.held():
        from hpcflow.lifecycle import follow  # Only those who wait pay for its display.

    with lookup.staying_there(found.path):
        if isinstance(found, RunFolder):
            follow.follow(found, timeout_seconds, progress)
        else:
            follow.follow_all(found.runs(), timeout_seconds, progress)
        fetch(found.runs(), Need.PRODUCTS)
        _until_tidy(found.runs())


def _until_tidy(runs: list[RunFolder]) -> None:
    """A run has completed a moment before job.txt has cleared away the copies that it ran among."""
    deadline = time.monotonic() + _TIDYING_SECONDS
    for run in runs:
        attempt = run.latest()[1]
        while attempt and not attempt.ended and (run.path / folders.STOCK).exists() and time.monotonic() < deadline:
            time.sleep(0.05)
