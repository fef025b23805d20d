"""Lets the training step come before the thread that polls MPI, where the two share a core.

Horovod's thread wakes every millisecond and spins until the same thread of every other rank has woken too. At a lower
priority it runs mostly when the step is waiting for it.
"""

import contextlib
import os
from pathlib import Path
from typing import Iterable, Set

_NICENESS = 10
_TASKS, _TIMES = Path("/proc/self/task"), Path("/proc/self/schedstat")


def threads() -> Set[int]:
    return {int(task.name) for task in _TASKS.glob("*")}


def lower(polling: Iterable[int]) -> None:
    """Not on a core that is busy with other programs, which would then keep the thread from running at all."""
    if not _has_had_its_core():
        return
    for thread in polling:
        with contextlib.suppress(OSError):  # On Linux, each thread has a priority of its own.
            os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, thread) + _NICENESS)


def _has_had_its_core() -> bool:
    """Whether the main thread has had to wait little for a core so far, as while it imported TensorFlow."""
    try:
        running, waiting = map(int, _TIMES.read_text().split()[:2])
    except (OSError, ValueError):
        return False
    return waiting < 0.8 * running  # Beside one busy program they are equal. Reading the data costs some waiting too.
