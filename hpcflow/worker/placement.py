"""Where this process stands in the job, as the launcher's variables tell it."""

import os
import socket

_RANK_VARIABLES = {"srun": "SLURM_PROCID", "mpich": "PMI_RANK", "openmpi": "OMPI_COMM_WORLD_RANK"}


def launcher() -> str:
    return os.environ["HPCFLOW_LAUNCHER"]


def rank() -> int:
    return int(os.environ[_RANK_VARIABLES[launcher()]])


def planned_workers() -> int:
    return int(os.environ["HPCFLOW_WORKERS"])


def planned_gpus_per_node() -> int:
    return int(os.environ["HPCFLOW_NODE_GPUS"])


def cpu_allowed() -> bool:
    return os.environ.get("HPCFLOW_ALLOW_CPU", "").lower() in ("1", "true", "yes")


def host() -> str:
    # Several Slurm nodes can share one host name, as they do in the sandbox.
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def cores() -> int:
    """The cores that this worker may keep busy."""
    usable = len(os.sched_getaffinity(0))
    granted = os.environ.get("SLURM_CPUS_PER_TASK")
    return min(usable, int(granted)) if granted else max(1, usable // planned_workers())
