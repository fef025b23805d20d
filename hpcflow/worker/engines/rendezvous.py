"""Tells the ranks of each other: each supervisor finds a free port, and they meet in the attempt's folder."""

import contextlib
import fcntl
import json
import os
import socket
import struct
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import placement

_TIMEOUT_SECONDS = 300
_GET_ADDRESS = 0x8915  # SIOCGIFADDR
_ADDRESS, _CLUSTER = "address.json", "cluster.json"


def meet(attempt: Path, told_to_stop: Callable[[], bool]) -> Dict[str, str]:
    """The variables for this rank's training process, with TF_CONFIG."""
    everyone = addresses(attempt, told_to_stop)
    config = {"cluster": {"worker": everyone}, "task": {"type": "worker", "index": placement.rank()}}
    hosts = sorted({address.partition(":")[0] for address in everyone})
    # gRPC would obey http_proxy.
    return dict(usual_variables(everyone), TF_CONFIG=json.dumps(config), no_grpc_proxy=",".join(hosts))


def usual_variables(everyone: List[str]) -> Dict[str, str]:
    host, _, port = everyone[0].rpartition(":")
    ranks = {"RANK": placement.rank(), "LOCAL_RANK": placement.local_rank(), "WORLD_SIZE": len(everyone)}
    return dict({name: str(value) for name, value in ranks.items()}, MASTER_ADDR=host, MASTER_PORT=port)


def addresses(attempt: Path, told_to_stop: Callable[[], bool]) -> List[str]:
    """HOST:PORT of each rank."""
    rank, under_srun = placement.rank(), placement.launcher() == "srun"
    if under_srun:
        placement.check_size("srun", int(os.environ["SLURM_NTASKS"]))
    host = own_address() if under_srun and placement.planned_workers() > 1 else "127.0.0.1"
    with socket.socket() as holder:  # Held until all have one, so that no two ranks of a node get the same.
        holder.bind((host, 0))
        mine = {"worker": rank, "host": placement.host(), "address": f"{host}:{holder.getsockname()[1]}"}
        records.write_json(records.worker_folder(attempt, rank) / _ADDRESS, mine)
        if rank == 0:  # One reads all, so that the file system sees 2N reads and not N squared.
            folders = [records.worker_folder(attempt, other) for other in range(placement.planned_workers())]
            everyone = [awaited(folder / _ADDRESS, told_to_stop) for folder in folders]
            records.write_json(attempt / _CLUSTER, {"members": everyone})
        return [member["address"] for member in awaited(attempt / _CLUSTER, told_to_stop)["members"]]


def awaited(path: Path, told_to_stop: Callable[[], bool] = bool) -> Dict[str, Any]:
    """What another rank writes there."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    # Listing the folder gets past what NFS remembers of a missing file.
    while not (path.parent.is_dir() and path.name in os.listdir(str(path.parent))):
        if told_to_stop() or time.monotonic() > deadline:
            raise Problem(f"{path} did not appear", "keep the run folder on a disk that all nodes share")
        time.sleep(0.1)
    return records.read_own_json(path)


def own_address() -> str:
    """A node's name often stands for its slow network, so an interface that is named for NCCL serves here too."""
    wanted = os.environ.get("NCCL_SOCKET_IFNAME", "")
    for start in wanted.lstrip("=").split(",") if wanted and not wanted.startswith("^") else ():
        for _, name in socket.if_nameindex():
            if name == start or (name.startswith(start) and not wanted.startswith("=")):
                with contextlib.suppress(OSError), socket.socket() as asker:  # It may have no address.
                    answer = fcntl.ioctl(asker, _GET_ADDRESS, struct.pack("256s", name.encode()))
                    return socket.inet_ntoa(answer[20:24])
    return socket.gethostname()


def members(attempt: Path) -> List[Dict[str, Any]]:
    return list(records.read_own_json(attempt / _CLUSTER)["members"])
