"""Lets one command at a time look at a folder and submit it."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator

from hpcflow.runs.folder import RunFolder


@contextlib.contextmanager
def exclusively(run: RunFolder) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file. Where it does not hold, job.txt's own check does."""
    folder = run.top  # A sweep's points are submitted together, too.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                logging.getLogger("hpcflow").info("Waiting for another command that is submitting %s.", folder.name)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
