"""How the user gets to a TensorBoard."""

import getpass
from dataclasses import dataclass

from hpcflow.board import server


@dataclass(frozen=True)
class Board:
    url: str
    tunnel: str | None
    ending: str = "Ctrl-C"


def route(jump: str | None, host: str) -> str:
    user = getpass.getuser()
    return f"-J {user}@{jump} {user}@{host}" if jump else f"{user}@{host}"


def reached(port: int, token: str | None, target: str, route: str, job_id: str | None = None) -> Board:
    url = f"http://{server.LOOPBACK}:{port}/" + (f"?token={token}" if token else "")
    return Board(url, f"ssh -N -L {port}:{target}:{port} {route}", f"scancel {job_id}" if job_id else "Ctrl-C")
