"""Where this process stands in the job, as the launcher's variables tell it."""

import os
import socket
import sys
from typing import Optional, Tuple

from hpcflow.worker.format.conventions import cpu_allowed
from hpcflow.worker.format.problem import Problem

# The rank in the job, and on its node.
_RANK_VARIABLES = {
    "srun": ("SLURM_PROCID", "SLURM_LOCALID"),
    "mpich": ("PMI_RANK", "MPI_LOCALRANKID"),
    "openmpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    "spawn": ("HPCFLOW_RANK", "HPCFLOW_RANK"),
}


def launcher() -> str:
    return os.environ["HPCFLOW_LAUNCHER"]


def rank() -> int:
    return int(os.environ[_RANK_VARIABLES[launcher()][0]])


def local_rank() -> int:
    return 0 if share() else int(os.environ[_RANK_VARIABLES[launcher()][1]])


def shares_node() -> bool:
    return not share() and planned_workers() > int(os.environ.get("SLURM_NNODES", 1))


def share() -> Optional[Tuple[int, int]]:
    """Which of how many machines this is, where a cloud starts each of a pool's by itself."""
    index, _, count = os.environ.get("HPCFLOW_SHARE", "").partition("/")
    return (int(index), int(count)) if count else None


def planned_workers() -> int:
    return int(os.environ["HPCFLOW_WORKERS"])


def alone() -> bool:
    """Whether this rank has no other to agree with."""
    return bool(share()) or planned_workers() == 1


def planned_gpus_per_node() -> int:
    return int(os.environ["HPCFLOW_NODE_GPUS"])


def gpus_are_pretend() -> bool:
    """As in the sandbox, where a rank claims a card and then computes on the CPU."""
    return bool(os.environ.get("HPCFLOW_PRETEND_GPUS"))


def truthfully(device: str) -> str:
    return f"pretend {device}" if gpus_are_pretend() else device


def check_size(joiner: str, size: int) -> None:
    if size != planned_workers():
        raise Problem(
            f"{joiner} joined {size} of this job's workers, but {planned_workers()} were planned",
            "if you changed the number of tasks on the launcher's line in job.txt, undo that. Otherwise the launcher "
            "does not work with this MPI: compare mpi.pmi in the site file with the output of `srun --mpi=list`",
        )


def without_gpu(framework: str, allow_cpu: bool = False) -> None:
    """Stop, unless the CPU is allowed."""
    message = f"GPUs were asked for, but {framework} sees none for this worker on {host()}"
    if not (allow_cpu or cpu_allowed()):
        on_gaudi = os.environ.get("HPCFLOW_DEVICE") == "HPU"
        fix = (
            "check that hl-smi lists the cards on that node"
            if on_gaudi
            else "load the CUDA module that it was built for"
        )
        raise Problem(message, f"{fix}, or pass --allow-cpu")
    print(f"warning: {message}; training on the CPU, as allowed", file=sys.stderr)


def host() -> str:
    # Several Slurm nodes can share one host name, as they do in the sandbox.
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def cores() -> int:
    """The cores that this worker may keep busy."""
    return min(len(os.sched_getaffinity(0)), granted_cores())


def granted_cores() -> int:
    """Those that Slurm gave this worker, or else its share of the machine."""
    return int(
        os.environ.get("SLURM_CPUS_PER_TASK")
        or os.environ.get("HPCFLOW_CORES")  # as its supervisor counted them, before tying it to them
        or max(1, len(os.sched_getaffinity(0)) // (1 if share() else planned_workers()))
    )
