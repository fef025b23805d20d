"""Ends a start that hangs. A rank notes when it waits to be joined with the others, and its supervisor times that.

A script may take any time to get there, so the clock runs only while no other rank is still on its way.
A rank whose parent in the tree waits too leaves the timing to it, so as a rule only rank 0 reads the others' notes.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import Any, Dict, Iterator, Optional

from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import placement, tree

_NOTE = "joining.json"
_LOOKS = 6  # within the limit
_begun = 0


def begin(through: str) -> None:
    global _begun
    _begun += 1
    _write({"count": _begun, "waits_for": through})


def end() -> None:
    _write({"count": _begun, "waits_for": None})


@contextlib.contextmanager
def waiting_for(through: str) -> Iterator[None]:
    begin(through)
    try:
        yield
    finally:
        end()


def _write(note: Dict[str, Any]) -> None:
    if records.in_a_run():
        with contextlib.suppress(OSError):
            records.write_json(records.output_folder() / _NOTE, note)


def _read(path: Path) -> Dict[str, Any]:
    try:
        return records.read_own_json(path)
    except (OSError, ValueError):
        return {}


class Timer:
    def __init__(self, folder: Path) -> None:
        self._folder, self._limit = folder, float(os.environ.get("HPCFLOW_START_SECONDS") or 180)
        self._looked_at, self._note, self._vain_looks = time.monotonic(), _read(folder / _NOTE), 0
        self._arrived = 0  # The ranks below this one are known not to be on their way.

    def verdict(self, parent_is_alive: bool) -> Optional[Problem]:
        """It counts looks and not seconds, so that a job which was suspended is not taken to hang."""
        if time.monotonic() - self._looked_at < self._limit / _LOOKS:
            return None
        before, self._note, self._looked_at = self._note, _read(self._folder / _NOTE), time.monotonic()
        waits = self._note.get("waits_for") and self._note == before
        self._arrived = self._arrived if waits else 0
        if not waits or (parent_is_alive and self._parent_waits_too()) or self._any_on_its_way():
            self._vain_looks = 0
            return None
        self._vain_looks += 1
        return self._problem() if self._vain_looks >= _LOOKS else None

    def _peer(self, rank: int, name: str) -> Dict[str, Any]:
        return _read(records.worker_folder(self._folder.parent, rank) / name)

    def _parent_waits_too(self) -> bool:
        parent = tree.parent(placement.rank())
        return parent is not None and self._peer(parent, _NOTE) == self._note

    def _any_on_its_way(self) -> bool:
        for rank in range(self._arrived, placement.planned_workers()):
            if self._peer(rank, _NOTE).get("count", 0) >= self._note["count"]:
                self._arrived += rank == self._arrived
            elif self._peer(rank, records.STATUS).get("state") == "running":
                return True
        return False

    def _problem(self) -> Problem:
        states = {rank: self._peer(rank, records.STATUS).get("state") for rank in range(placement.planned_workers())}
        absent = next((rank for rank, state in states.items() if state is None), None)
        gone = next((rank for rank, state in states.items() if state == "completed"), None)
        message = f"{self._note['waits_for']} did not join the ranks in {self._limit:g} seconds"
        if gone is not None:
            fix = f"make every worker start {self._note['waits_for']} before any worker exits"
            return Problem(f"{message}: worker {gone} had ended", fix)
        cause = "though all of them were waiting" if absent is None else f"and worker {absent} never started"
        fix = "run `hpcflow doctor` to try other ways to start the workers. To wait longer, set HPCFLOW_START_SECONDS"
        return Problem(f"{message}, {cause}", fix)
