"""Tells the ranks of each other: each supervisor finds a free port, and they meet in the attempt's folder."""

import json
import os
import socket
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional

from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import news, placement, tree

_TIMEOUT_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 5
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
    host = tree.own_address() if under_srun and placement.planned_workers() > 1 else "127.0.0.1"
    with socket.socket() as holder:  # Held until all have one, so that no two ranks of a node get the same.
        holder.bind((host, 0))
        mine = {"worker": rank, "host": placement.host(), "address": f"{host}:{holder.getsockname()[1]}"}
        records.write_json(records.worker_folder(attempt, rank) / _ADDRESS, mine)
        if rank == 0:  # One reads all, so that the file system sees 2N reads and not N squared.
            folders = [records.worker_folder(attempt, other) for other in range(placement.planned_workers())]
            everyone = [awaited(folder / _ADDRESS, told_to_stop) for folder in folders]
            records.write_json(attempt / _CLUSTER, {"members": everyone})
        told = news.of_supervisor(attempt)
        found = awaited(attempt / _CLUSTER, told_to_stop, told)
        told.tell(news.ALL_STARTED)
        return [member["address"] for member in found["members"]]


def awaited(path: Path, told_to_stop: Callable[[], bool] = bool, told: Optional[news.News] = None) -> Dict[str, Any]:
    """What another rank writes there. If another rank is to tell this one, it does not look before that."""
    begun, pace = time.monotonic(), news.BackOff(_LONGEST_PAUSE_SECONDS)
    while not ((told is None or told.may_have(news.ALL_STARTED)) and pace.due() and news.appeared(path)):
        waited = time.monotonic() - begun
        if told_to_stop() or waited > _TIMEOUT_SECONDS:
            raise Problem(
                f"{path} did not appear, which another worker should have written",
                "check that all workers started, and keep the run folder on a disk that all nodes share",
            )
        time.sleep(min(max(waited / 20, 0.02), 0.25))
    return records.read_own_json(path)


def members(attempt: Path) -> List[Dict[str, Any]]:
    return list(records.read_own_json(attempt / _CLUSTER)["members"])
