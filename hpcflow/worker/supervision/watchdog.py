"""`--stall-limit`: what counts as progress, and when a job has made none for too long.

Using the CPU does not count, since a rank that waits in MPI keeps its core busy.
"""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Iterable, List, Optional

from hpcflow.worker.format import records

_SIGNS = (records.STDOUT, records.METRICS, records.PROGRESS, records.STEPPED, "items.jsonl")
# What Horovod and TensorFlow print again and again while they wait for a rank.
_WAITING = re.compile(rb"stall_inspector|(?:Missing|Stalled) ranks|^\d+!?: \[|still waiting for response|^\s*$")
_LONGEST_TICK_SECONDS = 5  # A longer one means that the whole job was suspended.
_stepped_at = -float("inf")


def limit_seconds() -> Optional[float]:
    return float(os.environ.get("HPCFLOW_STALL_SECONDS") or 0) or None


def note_step() -> None:
    """Called by a training at each of its steps."""
    global _stepped_at
    limit = limit_seconds()
    if records.in_a_run() and time.monotonic() - _stepped_at > (limit / 10 if limit else records.HEARTBEAT_SECONDS):
        _stepped_at = time.monotonic()
        with contextlib.suppress(OSError):
            (records.output_folder() / records.STEPPED).touch()


class Watchdog:
    """Each supervisor has one. They tell each other of progress through one file, and compare no clocks."""

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder, self._shared, self._limit = folder, folder.parent / "progressed", limit
        self._looked_at = time.monotonic()
        self._quiet_seconds = self._frozen_seconds = 0.0
        self._own: List[int] = []
        self._others = self._stderr_read = 0

    def verdict(self, logs: Iterable[Path], frozen: bool) -> Optional[str]:
        """Why the job is to be ended, if it is. `logs` are those that the script keeps elsewhere."""
        pause, elapsed = min(self._limit / 10, records.HEARTBEAT_SECONDS), time.monotonic() - self._looked_at
        if elapsed < pause:
            return None
        self._looked_at, elapsed = time.monotonic(), min(elapsed, pause + _LONGEST_TICK_SECONDS)
        self._quiet_seconds = 0.0 if self._any_progress(logs) else self._quiet_seconds + elapsed
        self._frozen_seconds = self._frozen_seconds + elapsed if frozen else 0.0
        if self._frozen_seconds > self._limit:
            return f"a worker was suspended for {self._limit:g} seconds"
        # News of another rank's progress may be two pauses old.
        return f"it made no progress for {self._limit:g} seconds" if self._quiet_seconds > self._limit + pause else None

    def _any_progress(self, logs: Iterable[Path]) -> bool:
        own = [_stamp(path) for path in (*(self._folder / name for name in _SIGNS), *logs)]
        said_more = self._said_more()
        if said_more or own != self._own:
            self._own = own
            with contextlib.suppress(OSError):
                self._shared.touch()
            self._others = _stamp(self._shared)
            return True
        before, self._others = self._others, _stamp(self._shared)
        return self._others != before

    def _said_more(self) -> bool:
        """Progress bars and `logging` write to stderr."""
        with contextlib.suppress(OSError), (self._folder / records.STDERR).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            start, self._stderr_read = max(self._stderr_read, size - 2**20), size
            file.seek(start)
            return not all(map(_WAITING.search, file.read(max(0, size - start)).splitlines()))
        return False


def _stamp(path: Path) -> int:
    # Opening a file makes NFS ask its server.
    with contextlib.suppress(OSError), path.open("rb") as file:
        facts = os.fstat(file.fileno())
        return facts.st_mtime_ns + facts.st_size
    return 0
