"""What submitit runs in each task. It holds only strings, so no pickle reaches the worker's Python."""

import contextlib
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from hpcflow.worker.format import processes, records

JOBS_LIBRARY_PATH = "HPCFLOW_JOB_LIBRARY_PATH"  # while this Python runs with the launcher's
_FILES = {signal.SIGTERM: records.STOP, signal.SIGUSR2: records.WARNED}


@dataclass(frozen=True)
class Task:
    command: tuple[str, ...]

    def __call__(self) -> None:
        if (jobs_own := os.environ.pop(JOBS_LIBRARY_PATH, None)) is not None:
            os.environ.pop("LD_LIBRARY_PATH", None)
            os.environ.update({"LD_LIBRARY_PATH": jobs_own} if jobs_own else {})
        heard: set[signal.Signals] = set()
        for number in _FILES:  # submitit's own handlers would requeue the job without waiting for it to save.
            signal.signal(number, lambda received, _: heard.add(signal.Signals(received)))
        # PMI2 hands each task an open descriptor, which has to reach the worker.
        child = subprocess.Popen(self.command, close_fds=False, preexec_fn=processes.ignore_warning)
        while child.returncode is None:
            for number in tuple(heard):  # Again and again, since a supervisor that is still starting hears nothing.
                _pass_on(number, child.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(timeout=0.25)
        if child.returncode:
            sys.exit(processes.exit_status(child.returncode))  # To submitit, a returned code is a success.


def _pass_on(number: signal.Signals, child: int) -> None:
    if os.environ["HPCFLOW_LAUNCHER"] == "srun":
        processes.send(child, number)
    else:  # The child is mpiexec, so we do as job.txt's shell does.
        with contextlib.suppress(OSError):
            Path(os.environ["HPCFLOW_ATTEMPT"], _FILES[number]).touch()
