"""A job that run.sh has started in a container. Its host name, process ids and paths mean nothing out here."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

from hpcflow.findings import HpcflowError
from hpcflow.runs.folder import RunFolder
from hpcflow.worker.format import records
from hpcflow.worker.format.parser import MOUNTED

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def ran_here(folder: RunFolder) -> bool:
    """Whether the latest attempt is a container's on this very kernel, so that its lock can be trusted."""
    attempt, noted = folder.latest()[1], records.last_lines(folder.path / MOUNTED / "container", 1)
    with contextlib.suppress(OSError):
        return attempt is not None and noted == f"{attempt.path.name} {_BOOT_ID.read_text().strip()}"
    return False


def is_running(folder: RunFolder) -> bool:
    """job.txt locks its attempt's folder for as long as any of its processes lives."""
    attempt = folder.attempts()[-1]
    if attempt.ended:
        return False
    descriptor = os.open(attempt.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:  # Where there are no locks, it is not known to have ended.
        return True
    finally:
        os.close(descriptor)
    return False


def stop(folder: RunFolder, seconds: float) -> None:
    """Through the file that its supervisors look for."""
    message, fix = (
        f"{folder.shell_path} is still running in its container",
        "stop the container, such as with `docker compose stop`",
    )
    deadline = time.monotonic() + seconds
    try:
        (folder.attempts()[-1].path / records.STOP).touch()
    except OSError as failure:
        raise HpcflowError("run", f"{message}, and cannot be told to stop: {failure.strerror}", fix) from None
    while is_running(folder):
        if time.monotonic() > deadline:
            raise HpcflowError("run", message, fix)
        time.sleep(0.1)
