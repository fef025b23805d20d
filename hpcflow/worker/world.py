"""Joins the ranks over MPI, and checks that they are the job that was planned."""

import contextlib
import os
import sys
import traceback
from typing import Any, Dict, Iterator, List, NamedTuple

from hpcflow.worker import placement
from hpcflow.worker.problem import Problem


class World(NamedTuple):
    rank: int
    size: int
    members: List[Dict[str, Any]]


def join() -> World:
    from mpi4py import MPI  # Importing it initialises MPI.

    everyone = MPI.COMM_WORLD
    planned = placement.planned_workers()
    if everyone.size != planned:
        raise Problem(
            f"MPI joined {everyone.size} of this job's workers, but {planned} were planned",
            "if you changed the number of tasks, change HPCFLOW_WORKERS in job.txt too; if not, the launcher does not "
            "suit this MPI: compare mpi.pmi in the site file with `srun --mpi=list`",
        )
    members = everyone.allgather({"worker": everyone.rank, "host": placement.host(), "pid": os.getpid()})
    return World(everyone.rank, everyone.size, members)


@contextlib.contextmanager
def leaving_at_once_on_failure() -> Iterator[None]:
    """A normal exit would wait in MPI_Finalize for the other ranks, which are waiting for this one.

    MPI_Abort is no better: it kills the supervisors before they can record who failed.
    """
    try:
        yield
    except BaseException as failure:
        try:
            if isinstance(failure, Problem):
                print(failure, file=sys.stderr)
            else:
                traceback.print_exc()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(1)
