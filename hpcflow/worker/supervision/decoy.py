"""When a rank dies by a signal, mpiexec kills every other's process group, and with it all last words.

So the process that it started stays behind as a decoy, and supervising goes on in a session of its own.
"""

import contextlib
import os
import signal
import time
from pathlib import Path
from typing import Any

from hpcflow.worker.format import processes, records
from hpcflow.worker.supervision import placement

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


def step_out_of_reach(attempt: Path) -> None:
    """Returns in the supervisor, with the signals that are forwarded to it blocked."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    processes.adopt_orphans()
    supervisor = os.fork()
    if supervisor == 0:
        os.setsid()
        return

    def forward(received: int, _: Any) -> None:
        processes.send(supervisor, received, signal.SIGCONT)

    for number in _FORWARDED:
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)
    status = _wait(supervisor, attempt)
    if os.WIFSIGNALED(status):  # It could neither tell the other ranks nor clear up.
        records.claim_first_to_end(attempt, placement.rank())
        processes.end_descendants()
    os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


def _wait(supervisor: int, attempt: Path) -> int:
    """A supervisor that somebody has suspended is woken when the job has to end."""
    status = os.waitpid(supervisor, os.WUNTRACED)[1]
    while os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
        suspended = os.WIFSTOPPED(status)
        pid, news = os.waitpid(supervisor, os.WUNTRACED | os.WCONTINUED | (os.WNOHANG if suspended else 0))
        if pid:
            status = news
            continue
        time.sleep(0.25)
        with contextlib.suppress(OSError):
            if records.first_to_end_file(attempt).exists() or (attempt / records.STOP).exists():
                processes.send(supervisor, signal.SIGCONT)
    return status
