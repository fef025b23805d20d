"""For a command that only starts the training: passes the supervisor's signals on to the processes that need them.

A shell hands no signal to the command that it waits for, and under proctrack/cgroup Slurm does not either.
"""

import contextlib
import os
import signal
from typing import Any, Iterator

from hpcflow.worker.format import processes

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "make", "time")
_PIPES = ("tee", "cat", "grep", "sed", "awk")  # They end with their input, and the training would die of SIGPIPE.
_LOOK_SECONDS = 0.25
_PARENT = "HPCFLOW_RELAY"


def _program(pid: int) -> str:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return ""


def _receivers(pid: int) -> Iterator[int]:
    """Shells, and the commands that they run. Such a command looks after its own children, as a script does."""
    with contextlib.suppress(OSError):
        for child in processes.children(pid):
            if _program(child) in _SHELLS:
                yield from _receivers(child)
            if _program(child) not in _PIPES:
                yield child


def _listeners(pid: int) -> Iterator[int]:
    """On each branch, the first that handles the warning, and a shell's commands too."""
    with contextlib.suppress(OSError):
        for child in processes.children(pid):
            catches = processes.catches(child, signal.SIGUSR2)
            if catches:
                yield child
            if not catches or _program(child) in _SHELLS:
                yield from _listeners(child)


class Relay:
    def __init__(self) -> None:
        self.stopping = False
        processes.adopt_orphans()
        os.environ[_PARENT] = str(os.getpid())
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGALRM, self._listen_if_they_do)
        signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)

    def _stop(self, *_: Any) -> None:
        self.stopping = True
        for pid in list(_receivers(os.getpid())):
            processes.send(pid, signal.SIGTERM, signal.SIGCONT)

    def _warn(self, *_: Any) -> None:
        for pid in list(_listeners(os.getpid())):
            processes.send(pid, signal.SIGUSR2)

    def _listen_if_they_do(self, *_: Any) -> None:
        """The supervisor sends the warning only once this process has a handler for it."""
        if any(_listeners(os.getpid())):
            signal.signal(signal.SIGUSR2, self._warn)
        else:
            processes.ignore_warning()

    def close(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        processes.ignore_warning()


def end_shells_above() -> None:
    """Those between the relay and this process."""
    pid, shells = os.getppid(), []
    with contextlib.suppress(OSError):
        while pid > 1 and str(pid) != os.environ[_PARENT]:
            shells += [pid] if _program(pid) in _SHELLS else []
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
        for shell in reversed(shells if pid > 1 else []):
            processes.send(shell, signal.SIGTERM)
