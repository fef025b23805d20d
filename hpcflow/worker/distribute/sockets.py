"""Connects one rank with another. A port is open only until those who are expected have come."""

import contextlib
import os
import socket
import time
from typing import Any, Dict, Optional

from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.supervision import placement, tree

_GREETING_BYTES, _GREETING_SECONDS = 40, 10


class Door:
    def __init__(self) -> None:
        host = tree.host_to_listen_on()
        self._listener = socket.socket()
        self._listener.bind((host, 0))
        self._listener.listen(placement.planned_workers())
        #: What `call` needs.
        self.address: Dict[str, Any] = {"at": [host, self._listener.getsockname()[1]], "name": os.urandom(16).hex()}

    def admit(self, count: int) -> Dict[int, socket.socket]:
        """By rank."""
        callers: Dict[int, socket.socket] = {}
        with self._listener:
            while len(callers) < count:
                caller = self._listener.accept()[0]
                rank = self._greeted_as(caller)
                if rank is None:  # A port scanner, or another job's worker.
                    caller.close()
                else:
                    callers[rank] = _without_delay(caller)
        return callers

    def _greeted_as(self, caller: socket.socket) -> Optional[int]:
        caller.settimeout(_GREETING_SECONDS)
        name = self.address["name"]
        with contextlib.suppress(OSError, ValueError):
            greeting = caller.recv(_GREETING_BYTES, socket.MSG_WAITALL).decode()
            return int(greeting[len(name) :]) if greeting.startswith(name) else None
        return None


def call(address: Dict[str, Any]) -> socket.socket:
    try:
        opened = socket.create_connection(tuple(address["at"]))
    except OSError as failure:
        host, port = address["at"]
        time.sleep(2)  # If the other rank has failed, it is to be the first on record.
        refuse(
            f"it lost contact with workers on {host}, because port {port} there cannot be reached ({failure})",
            "if no worker failed before this one, choose a network that allows TCP between the nodes, "
            "with --env NCCL_SOCKET_IFNAME=NAME",
        )
    opened.sendall(f"{address['name']}{placement.rank()}".ljust(_GREETING_BYTES).encode())
    return _without_delay(opened)


def _without_delay(opened: socket.socket) -> socket.socket:
    opened.settimeout(None)
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened


def lose(rank: int) -> None:
    time.sleep(2)  # The rank that failed is to be the first on record.
    refuse(f"it lost contact with worker {rank}", "run `hpcflow why` to see why that worker ended")
