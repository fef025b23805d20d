"""What submitit runs in each task. It holds only strings, so no pickle reaches the worker's Python."""

import signal
import subprocess
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    command: tuple[str, ...]

    def __call__(self) -> None:
        # Slurm signals the worker itself. submitit's handlers would requeue the job without waiting for it.
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)
        # PMI2 hands each task an open descriptor, which has to reach the worker.
        code = subprocess.call(self.command, close_fds=False)
        if code:
            sys.exit(128 - code if code < 0 else code)  # To submitit, a returned code is a success.
