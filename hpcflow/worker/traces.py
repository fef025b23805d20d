"""Notes the files that a training process has open, since it may not live to say so itself."""

import contextlib
import os
import re
import time
from typing import Set

_STARTUP_SECONDS = 120


class Traces:
    def __init__(self, pid: int) -> None:
        self._process = f"/proc/{pid}"
        self._started = time.monotonic()
        self._segments: Set[str] = set()

    def look(self) -> None:
        if not self._segments and time.monotonic() - self._started < _STARTUP_SECONDS:
            with contextlib.suppress(OSError), open(f"{self._process}/maps", errors="replace") as maps:
                self._segments = set(re.findall(r"(?m) (/dev/shm/mpich_\w+)$", maps.read()))

    def remove_shared_memory(self) -> None:
        """MPICH names it after the job and leaves it behind on a failure, so that a requeued job could not start."""
        for path in self._segments:
            with contextlib.suppress(OSError):
                os.unlink(path)
