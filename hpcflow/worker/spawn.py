"""Starts the workers of one machine: `python -m hpcflow.worker.spawn COUNT COMMAND...`.

Under Horovod that takes the mpiexec which is at hand, as in a container, whose MPI is not known before.
"""

import os
import shlex
import signal
import subprocess
import sys
import time
from typing import List

from hpcflow.worker import engines
from hpcflow.worker.format import processes, programs
from hpcflow.worker.format.conventions import MPICH_HERE


def through_mpi(count: int, command: List[str]) -> None:
    if "HYDRA" in programs.call(["mpiexec", "--version"])[1]:
        family, options = "mpich", [*MPICH_HERE, "-disable-auto-cleanup"]
    else:
        family, options = "openmpi", ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    # As one word, or mpiexec would take some of the user's arguments for its own.
    shielded = ["sh", "-c", "exec " + " ".join(map(shlex.quote, command))]
    os.execvpe("mpiexec", ["mpiexec", "-n", str(count), *options, *shielded], dict(os.environ, HPCFLOW_LAUNCHER=family))


def main(count: int, command: List[str]) -> int:
    processes.ignore_warning()  # mpiexec would die of it. job.txt's shell passes it on in a file.
    if engines.chosen().USES_MPI and count > 1:
        through_mpi(count, command)
    processes.adopt_orphans()
    ranks = [subprocess.Popen(command, env=dict(os.environ, HPCFLOW_RANK=str(rank))) for rank in range(count)]

    def forward(received: int, _: object = None) -> None:
        for rank in ranks:
            if rank.returncode is None:
                processes.send(rank.pid, received, signal.SIGCONT)

    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, forward)
    told = False
    while None in [rank.poll() for rank in ranks]:
        if not told and any(rank.returncode for rank in ranks):
            told = True
            forward(signal.SIGTERM)
        time.sleep(0.1)
    processes.end_descendants()  # of a supervisor that was killed
    return int(any(rank.returncode for rank in ranks))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
