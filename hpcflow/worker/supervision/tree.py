"""The ranks form a tree, so that no rank talks to more than nine others, however large the job is."""

import contextlib
import fcntl
import os
import socket
import struct
from typing import List, Optional

from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement

_BRANCHES = 8  # Four levels below rank 0 then hold 4,680 ranks.
_GET_ADDRESS = 0x8915  # SIOCGIFADDR


def parent(rank: int) -> Optional[int]:
    return (rank - 1) // _BRANCHES if rank else None


def children(rank: int) -> List[int]:
    return list(range(placement.planned_workers())[rank * _BRANCHES + 1 :][:_BRANCHES])


def branch(rank: int, descendant: int) -> int:
    """The child of `rank` that leads to a rank below it."""
    above = parent(descendant)
    return descendant if above is None or above == rank else branch(rank, above)


def host_to_listen_on() -> str:
    """A job on one node opens no port to the network."""
    planned = records.read_own_json(records.run_folder() / "plan.json").get("nodes", 1)
    return own_address() if max(planned, int(os.environ.get("SLURM_NNODES", 1))) > 1 else "127.0.0.1"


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
