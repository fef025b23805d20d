"""Where this process stands in the job, as the launcher's variables tell it."""

import os
import socket
import sys

from hpcflow.worker.problem import Problem

_RANK_VARIABLES = {
    "srun": "SLURM_PROCID",
    "mpich": "PMI_RANK",
    "openmpi": "OMPI_COMM_WORLD_RANK",
    "spawn": "HPCFLOW_RANK",
}


def launcher() -> str:
    return os.environ["HPCFLOW_LAUNCHER"]


def rank() -> int:
    return int(os.environ[_RANK_VARIABLES[launcher()]])


def local_rank() -> int:
    """Under srun or spawn, which are the launchers of the tf engine."""
    return int(os.environ["SLURM_LOCALID"]) if launcher() == "srun" else rank()


def engine() -> str:
    return os.environ.get("HPCFLOW_ENGINE", "horovod")


def planned_workers() -> int:
    return int(os.environ["HPCFLOW_WORKERS"])


def planned_gpus_per_node() -> int:
    return int(os.environ["HPCFLOW_NODE_GPUS"])


def check_size(joiner: str, size: int) -> None:
    if size != planned_workers():
        raise Problem(
            f"{joiner} joined {size} of this job's workers, but {planned_workers()} were planned",
            "if you changed the number of tasks, change HPCFLOW_WORKERS in job.txt too; if not, the launcher does not "
            "suit this MPI: compare mpi.pmi in the site file with `srun --mpi=list`",
        )


def cpu_allowed() -> bool:
    return os.environ.get("HPCFLOW_ALLOW_CPU", "").lower() in ("1", "true", "yes")


def without_gpu(tensorflow: str, allow_cpu: bool = False) -> None:
    """Stop, unless the CPU is allowed."""
    message = f"GPUs were asked for, but TensorFlow {tensorflow} sees none for this worker on {host()}"
    if not (allow_cpu or cpu_allowed()):
        raise Problem(message, "load the CUDA module that this TensorFlow was built for, or pass --allow-cpu")
    print(f"warning: {message}; training on the CPU, as allowed", file=sys.stderr)


def host() -> str:
    # Several Slurm nodes can share one host name, as they do in the sandbox.
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def cores() -> int:
    """The cores that this worker may keep busy."""
    usable = len(os.sched_getaffinity(0))
    granted = os.environ.get("SLURM_CPUS_PER_TASK")
    return min(usable, int(granted)) if granted else max(1, usable // planned_workers())
