"""What a worker is given so that it runs at full speed. A variable that the user or the site has set is left alone."""

import contextlib
import os
import re
from pathlib import Path
from typing import Dict, List, Mapping, Tuple

from hpcflow.worker import distribute
from hpcflow.worker.format.conventions import ALL_BUT_DEAD_ENDS
from hpcflow.worker.probe import packages
from hpcflow.worker.supervision import placement

_ROUTES = Path("/proc/net/route")
_NCCL_FILES = ("/etc/nccl.conf", "~/.nccl.conf")  # A variable would overrule them.
_FAST_NETWORKS = ("hsn", "ib")  # Slingshot and InfiniBand


def tuned(variables: Mapping[str, str]) -> Dict[str, str]:
    cores = str(placement.cores())
    defaults = {
        # Otherwise each worker starts a thread for every core of the node.
        "OMP_NUM_THREADS": cores,
        "TF_NUM_INTRAOP_THREADS": cores,
        "HOROVOD_CYCLE_TIME": "1",  # in milliseconds. Old releases wait for 5.
    }
    if distribute.asked_for():
        defaults["PYTHONHASHSEED"] = "0"  # Or a vocabulary that is made from a set has another order on each rank.
    if placement.planned_gpus_per_node():
        defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        defaults["CUDA_CACHE_MAXSIZE"] = str(2**31)  # Code compiled for a newer GPU would not fit, and be made anew.
        configured = "NCCL_CONF_FILE" in variables or any(os.path.exists(os.path.expanduser(f)) for f in _NCCL_FILES)
        if int(variables.get("SLURM_NNODES", 1)) > 1 and not configured:
            defaults["NCCL_SOCKET_IFNAME"] = _network()
    return {**defaults, **variables, "HPCFLOW_CORES": str(placement.granted_cores())}


def _network() -> str:
    """By the routes, since an InfiniBand port may be up and yet have no address."""
    routed = []
    with contextlib.suppress(OSError):
        routed = _ROUTES.read_text().splitlines()[1:]
    return next((kind for kind in _FAST_NETWORKS if any(line.startswith(kind) for line in routed)), ALL_BUT_DEAD_ENDS)


def onednn_pays() -> bool:
    """Faster CPU convolutions, which are off on many processors. In 2.22, small ones are far slower with it."""
    installed = packages.installed()
    versions = (installed.get(name, "") for name in ("tensorflow", "tensorflow-cpu", "tensorflow-gpu"))
    return any(re.match(r"2\.(\d|1[0-5])\.", version) for version in versions)


def own_cores() -> List[int]:
    """Outside Slurm, the workers divide the machine. If they shared it, one's waiting in MPI would slow the rest."""
    allowed, workers = list(os.sched_getaffinity(0)), placement.planned_workers()
    under_slurm = placement.launcher() == "srun" or "SLURM_CPUS_PER_TASK" in os.environ
    if under_slurm or placement.share() or not 1 < workers <= len(allowed):
        return allowed
    allowed.sort(key=_place)
    first, last = ((placement.local_rank() + step) * len(allowed) // workers for step in (0, 1))
    return allowed[first:last] or allowed


def _place(cpu: int) -> Tuple[int, ...]:
    """Puts the threads of one core together, and the cores of one socket. Linux's own numbers often do not."""
    topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    try:
        return (*(int((topology / name).read_text()) for name in ("physical_package_id", "core_id")), cpu)
    except (OSError, ValueError):
        return (0, 0, cpu)
