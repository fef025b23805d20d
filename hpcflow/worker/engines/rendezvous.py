"""Makes TF_CONFIG: each supervisor finds a free port on its node, and they meet in the attempt's folder."""

import json
import os
import socket
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import placement

_TIMEOUT_SECONDS = 300
_ADDRESS, _CLUSTER = "address.json", "cluster.json"


def meet(attempt: Path, told_to_stop: Callable[[], bool]) -> Dict[str, str]:
    """The variables for this rank's training process."""
    rank, under_srun = placement.rank(), placement.launcher() == "srun"
    if under_srun:
        placement.check_size("srun", int(os.environ["SLURM_NTASKS"]))
    host = socket.gethostname() if under_srun else "127.0.0.1"
    deadline = time.monotonic() + _TIMEOUT_SECONDS

    def awaited(path: Path) -> Dict[str, Any]:
        # Listing the folder gets past what NFS remembers of a missing file.
        while not (path.parent.is_dir() and path.name in os.listdir(str(path.parent))):
            if told_to_stop() or time.monotonic() > deadline:
                raise Problem(f"{path} did not appear", "keep the run folder on a disk that all nodes share")
            time.sleep(0.1)
        return records.read_own_json(path)

    with socket.socket() as holder:  # Held until all have one, so that no two ranks of a node get the same.
        holder.bind((host, 0))
        mine = {"worker": rank, "host": placement.host(), "address": f"{host}:{holder.getsockname()[1]}"}
        records.write_json(records.worker_folder(attempt, rank) / _ADDRESS, mine)
        if rank == 0:  # One reads all, so that the file system sees 2N reads and not N squared.
            folders = [records.worker_folder(attempt, other) for other in range(placement.planned_workers())]
            records.write_json(attempt / _CLUSTER, {"members": [awaited(folder / _ADDRESS) for folder in folders]})
        addresses = [member["address"] for member in awaited(attempt / _CLUSTER)["members"]]
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
    hosts = sorted({address.partition(":")[0] for address in addresses})
    return {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": ",".join(hosts)}  # gRPC would obey http_proxy.


def members(attempt: Path) -> List[Dict[str, Any]]:
    return list(records.read_own_json(attempt / _CLUSTER)["members"])
