"""Notes the files that a training process has open, since it may not live to say so itself."""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path
from typing import Dict, List, Set

from hpcflow.worker.format import processes, records

_STARTUP_SECONDS = 120
_MOST_PROCESSES = 16  # A training comes before its data loaders.
_LOG_LIMIT_BYTES = 2**26
_LOGS = re.compile(r".*(tfevents[^/]*|\.csv|\.tsv|\.log)$")


class Traces:
    def __init__(self, pid: int, folder: Path, with_descendants: bool = False) -> None:
        # The relative path follows the run folder if that is moved, and makes none anew if it is deleted.
        self._folder, self._resolved = folder, folder.resolve()
        self._logs: Dict[Path, float] = {}  # each with the time of the copy that we have
        self._pid, self._most = pid, _MOST_PROCESSES if with_descendants else 1
        self._started = time.monotonic()
        self._segments: Set[str] = set()

    def look(self) -> None:
        pids = [self._pid]
        for pid in pids:
            self._look_at(f"/proc/{pid}")
            if len(pids) < self._most:
                with contextlib.suppress(OSError):
                    pids += processes.children(pid)[: self._most - len(pids)]

    def _look_at(self, process: str) -> None:
        if not self._segments and time.monotonic() - self._started < _STARTUP_SECONDS:
            with contextlib.suppress(OSError), open(f"{process}/maps", errors="replace") as maps:
                self._segments = set(re.findall(r"(?m) (/dev/shm/mpich_\w+)$", maps.read()))
        with contextlib.suppress(OSError):
            for number in os.listdir(f"{process}/fd"):
                with contextlib.suppress(OSError):
                    self._note_if_log(f"{process}/fd/{number}")

    def _note_if_log(self, link: str) -> None:
        path = Path(os.readlink(link))
        # The link's own permissions say how the file was opened.
        if _LOGS.match(path.name) and os.lstat(link).st_mode & 0o200 and self._resolved not in path.parents:
            self._logs.setdefault(path, 0.0)

    @property
    def logs(self) -> List[Path]:
        return list(self._logs)

    def collect_logs(self) -> None:
        """Copy in the TensorBoard events and CSV logs that a script keeps elsewhere, for the summary to read."""
        for index, (path, copied) in enumerate(list(self._logs.items())):
            with contextlib.suppress(OSError):
                facts = path.stat()
                if facts.st_mtime != copied and facts.st_size <= _LOG_LIMIT_BYTES and path.is_file():
                    # The folder's name tells Keras's `train` from its `validation`.
                    target = self._folder / records.COLLECTED / str(index) / path.parent.name / path.name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("rb") as source, records.replacing(target) as copy:
                        shutil.copyfileobj(source, copy)
                    self._logs[path] = facts.st_mtime

    def remove_shared_memory(self) -> None:
        """MPICH names it after the job and leaves it behind on a failure, so that a requeued job could not start."""
        for path in self._segments:
            with contextlib.suppress(OSError):
                os.unlink(path)
