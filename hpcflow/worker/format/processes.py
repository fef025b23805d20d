"""The processes below this one: starting them safely, finding them, and leaving none behind."""

import contextlib
import ctypes
import os
import signal
import time
from typing import List, Optional, Sequence

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KILLING_SECONDS = 5  # A process that waits for a dead file server cannot be killed.


def signal_when_orphaned(number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))


def adopt_orphans() -> None:
    """A descendant whose parent dies becomes a child of this process, so that not even a daemon gets away."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def ignore_warning() -> None:
    """USR2 is the usual warning of a time limit, and kills a process that has not asked for it."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)


def prepare_child(cores: Sequence[int] = ()) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    ignore_warning()
    signal_when_orphaned(signal.SIGKILL)


def send(pid: int, *numbers: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        for number in numbers:
            os.kill(pid, number)


def catches(pid: int, number: int) -> bool:
    """Whether that process has a handler for the signal."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return any(line.startswith(b"SigCgt:") and int(line.split()[1], 16) >> (number - 1) & 1 for line in status)
    return False


def children(pid: int) -> List[int]:
    found: List[int] = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
            found += map(int, file.read().split())
    return found


def reap(but: Optional[int] = None) -> None:
    """Clear away the children that have ended."""
    for child in children(os.getpid()):
        if child != but:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child, os.WNOHANG)


def end_descendants() -> None:
    """After `adopt_orphans`, each generation that is killed leaves the next to us."""
    deadline = time.monotonic() + _KILLING_SECONDS
    while children(os.getpid()) and time.monotonic() < deadline:
        for child in children(os.getpid()):
            send(child, signal.SIGKILL)
        time.sleep(0.01)
        reap()


def exit_status(code: int) -> int:
    """As a shell gives it, from Popen's."""
    return 128 - code if code < 0 else code
