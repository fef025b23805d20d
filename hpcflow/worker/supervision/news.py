"""Finds out that a file has appeared in the attempt's folder, without every rank having to look for it.

Rank 0's supervisor looks. It tells its children in the tree which files it has seen, they tell theirs, and each tells
its own training. A process that is told of a file checks that it is there, so a socket can give no order. A process
that hears nothing from above looks for itself, and for all below it. So the job needs no socket to work.
"""

import contextlib
import functools
import json
import os
import time
from pathlib import Path
from typing import Dict, Optional

from hpcflow.worker.format import records
from hpcflow.worker.supervision import last_call, placement, tree
from hpcflow.worker.supervision.beacon import Beacon, Follower

WARNED, STOP, FIRST_TO_END, STOP_ASKED, STOP_AGREED, ALL_STARTED = (1 << bit for bit in range(6))
_ADDRESS, _VARIABLE = "news.json", "HPCFLOW_NEWS"
_MOST_TRAININGS = 16  # of one rank's processes that call should_stop at a time
_CONNECTING_SECONDS = 20


def appeared(path: Path) -> bool:
    return _refreshed(path.parent) and os.path.exists(str(path))


def _refreshed(folder: Path) -> bool:
    """Opening a folder makes NFS forget that a file was missing. Listing it would take longer in a larger job."""
    with contextlib.suppress(OSError):
        os.close(os.open(str(folder), os.O_RDONLY | os.O_DIRECTORY))
        return True
    return False


class BackOff:
    """The longer a file has been missing, the less often it is looked for. The wait grows by a tenth at most."""

    def __init__(self, longest_seconds: float) -> None:
        self._begun = self._next = time.monotonic()
        self._longest = longest_seconds

    def due(self) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._next = now + min(max((now - self._begun) / 10, 0.1), self._longest)
        return True


class News:
    def __init__(self, attempt: Path, files: Dict[int, Path]) -> None:
        self._attempt, self._files = attempt, dict(files)
        if not placement.alone():
            self._files.update({STOP_ASKED: last_call.asked_file(attempt), STOP_AGREED: last_call.agreed_file(attempt)})
        self._above = Follower()
        self._seen = self._told = 0
        self._looked_at = -float("inf")

    @property
    def informed(self) -> bool:
        """Whether another process looks for this one."""
        return self._above.informed

    def has(self, flag: int) -> bool:
        return bool(self._seen & flag)

    def may_have(self, flag: int) -> bool:
        return bool((self._seen | self._above.flags) & flag) or not self.informed

    def update(self, pause_seconds: float, now: bool = False) -> bool:
        """True if this process has just looked for itself, which it does at most once in `pause_seconds`."""
        self._above.listen()
        due = time.monotonic() - self._looked_at >= pause_seconds
        itself, told = now or (due and not self.informed), self._above.flags
        if itself or (told & ~self._seen and (due or told != self._told)):
            self._looked_at, self._told = time.monotonic(), told
            self._look(~self._seen & (-1 if itself else told))
        if itself and not self.informed and self.has(STOP_ASKED) and not self.has(STOP_AGREED):
            self._seen |= STOP_AGREED if last_call.settle(self._attempt) else 0
        return itself

    def _look(self, wanted: int) -> None:
        files = {flag: path for flag, path in self._files.items() if flag & wanted}
        folders = set(filter(_refreshed, {path.parent for path in files.values()}))
        self._seen |= sum(flag for flag, path in files.items() if path.parent in folders and os.path.exists(str(path)))


class OfTraining(News):
    """What the rank's own supervisor tells it."""

    def __init__(self) -> None:
        folder = records.output_folder()
        super().__init__(folder.parent, {WARNED: folder / records.WARNED})
        if _VARIABLE in os.environ:
            self._above.connect(json.loads(os.environ[_VARIABLE]))


class OfSupervisor(News):
    def __init__(self, attempt: Path) -> None:
        first_to_end = records.first_to_end_file(attempt)
        super().__init__(
            attempt, {WARNED: attempt / records.WARNED, STOP: attempt / records.STOP, FIRST_TO_END: first_to_end}
        )
        self._parent = None if placement.alone() else tree.parent(placement.rank())
        self._search: Optional[BackOff] = None if self._parent is None else BackOff(records.HEARTBEAT_SECONDS)
        self._called_at: Optional[float] = None
        self._below: Optional[Beacon] = None
        self._own: Optional[Beacon] = None
        self.training_is_warned = False

    def open(self) -> Dict[str, str]:
        """Returns the variables for the training."""
        rank = placement.rank()
        if placement.alone():
            return {}
        try:
            self._own = Beacon(None, _MOST_TRAININGS)
            if tree.children(rank):
                self._below = Beacon(tree.host_to_listen_on(), len(tree.children(rank)))
                records.write_json(records.worker_folder(self._attempt, rank) / _ADDRESS, self._below.address)
        except (OSError, ValueError) as failure:
            self._say_unconnected(f"cannot open a port ({failure})")
        return {_VARIABLE: json.dumps(self._own.address)} if self._own else {}

    @property
    def is_followed(self) -> bool:
        return any(beacon and beacon.followers for beacon in (self._below, self._own))

    def update(self, pause_seconds: float, now: bool = False) -> bool:
        with contextlib.suppress(OSError, ValueError, KeyError):
            self._connect()
        itself = super().update(pause_seconds, now)
        self.tell()
        return itself

    def tell(self, flag: int = 0) -> None:
        self._seen |= flag
        flags = self._seen | self._above.flags
        if self._below:
            self._below.send(flags)
        if self._own:
            self._own.send(flags & (STOP_ASKED | STOP_AGREED) | (WARNED if self.training_is_warned else 0))

    def close(self) -> None:
        """Then those below look for themselves."""
        for beacon in filter(None, (self._below, self._own)):
            beacon.close()

    def _connect(self) -> None:
        if self._parent is None:
            return
        folder = records.worker_folder(self._attempt, self._parent)
        if self._search and self._search.due() and appeared(folder / _ADDRESS):
            self._above.connect(records.read_json(folder / _ADDRESS))
            self._search, self._called_at = None, time.monotonic()
        if self._called_at and time.monotonic() - self._called_at > _CONNECTING_SECONDS:
            self._called_at = None
            self._above.listen()
            status = {} if self._above.heard_at else records.read_own_json(folder / records.STATUS)
            if status.get("state") == "running":
                where = f"worker {self._parent} on {status.get('host')}"
                self._say_unconnected(f"cannot connect to {where} ({self._above.failure})")

    def _say_unconnected(self, cause: str) -> None:
        """Only the first rank says it, since a firewall would stop them all."""
        message = (
            f"hpcflow: worker {placement.rank()} {cause}, so it checks the run folder for news of the job. "
            "The job still works, but a large job then puts more load on the shared file system.\n"
            "  fix: choose a network that allows TCP between the nodes, with --env NCCL_SOCKET_IFNAME=NAME\n"
        ).encode(errors="replace")
        with contextlib.suppress(OSError), (self._attempt / "unconnected").open("xb") as file:
            os.write(2, message)
            file.write(message)


@functools.lru_cache(maxsize=None)
def of_supervisor(attempt: Path) -> OfSupervisor:
    return OfSupervisor(attempt)
