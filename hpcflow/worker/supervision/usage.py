"""Samples the CPU, memory and GPU use of a rank's processes, less often the longer it runs."""

import contextlib
import json
import os
import shutil
import threading
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from hpcflow.worker.format import processes, programs, records
from hpcflow.worker.supervision import placement

_SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 60.0
_GPU_SECONDS = 10.0  # nvidia-smi takes about a tenth of a second.
_IDLE_CORES = 0.015
_TIMES_SECONDS = 10.0  # between two looks at a busy rank's output files, which are on the shared file system


class _Processes(NamedTuple):
    cpu_seconds: float
    memory_mib: float
    state: str  # the first one's, as ps shows it


class Sampler(threading.Thread):
    """A thread, so that a stuck nvidia-smi delays nothing else. `figures` belong in the rank's status."""

    def __init__(self, pid: int, folder: Path, finished: Callable[[], bool]) -> None:
        super().__init__(daemon=True)
        self.figures: Dict[str, Any] = {}
        self._finished = finished
        self._pid, self._folder = pid, folder
        self._gpus = own_gpus() if shutil.which("nvidia-smi") else []
        self._begun = self._sampled_at = self._busy_at = self._gpu_at = time.monotonic()
        self._cpu_seconds = 0.0
        self._times_at = -float("inf")
        self._file: Optional[int] = None
        self._gpu_weight = self._gpu_busy = 0.0

    def run(self) -> None:
        while True:
            time.sleep(min(_LONGEST_SECONDS, max(_SHORTEST_SECONDS, (self._sampled_at - self._begun) / 50)))
            if self._finished():
                return
            with contextlib.suppress(OSError):  # The process has ended, or the disk is full.
                self._sample()

    def _sample(self) -> None:
        now, seen = time.monotonic(), _processes(self._pid)
        cores = max(0.0, seen.cpu_seconds - self._cpu_seconds) / (now - self._sampled_at)
        if cores > _IDLE_CORES:
            self._busy_at = now
        self._sampled_at, self._cpu_seconds = now, seen.cpu_seconds
        figures = dict(self.figures, cpu_seconds=seen.cpu_seconds, idle_seconds=round(now - self._busy_at))
        # A tracer stops a working process all the time.
        frozen = seen.state == "T" or (seen.state == "t" and not cores)
        is_fresh = cores > _IDLE_CORES and not frozen and now - self._times_at < _TIMES_SECONDS
        self._times_at = self._times_at if is_fresh else now
        figures.update(frozen=frozen, **records.output_times(self._folder, only_leaving=is_fresh))
        sample = {"time": round(time.time(), 1), "cores": round(cores, 2), "memory_mib": round(seen.memory_mib)}
        due = self._gpus and (not self._gpu_weight or now - self._gpu_at >= _GPU_SECONDS)
        reading = _gpu_use(self._gpus) if due else None
        if reading:
            self._gpu_weight += now - self._gpu_at
            self._gpu_busy += (now - self._gpu_at) * reading[0]
            self._gpu_at = now
            sample.update(gpu_utilisation=reading[0], gpu_memory_mib=reading[1])
            figures["gpu_utilisation"] = round(self._gpu_busy / self._gpu_weight, 3)
            figures["gpu_memory_mib"] = max(reading[1], figures.get("gpu_memory_mib", 0))
        elif due and not self._gpu_weight and now - self._begun > 3 * _SHORTEST_SECONDS:
            self._gpus = []  # It does not answer for these GPUs, as under MIG.
        if not self._finished():
            self.figures = figures
            if self._file is None:  # It stays open, since each call counts on a shared file system.
                self._file = os.open(str(self._folder / records.USAGE), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            os.write(self._file, json.dumps(sample).encode() + b"\n")


def _processes(pid: int) -> _Processes:
    """A process and its descendants, such as data loaders."""
    # The name, in brackets, may itself hold blanks and brackets.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    cpu = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    for child in processes.children(pid):
        with contextlib.suppress(OSError):
            below = _processes(child)
            cpu, memory = cpu + below.cpu_seconds, memory + below.memory_mib
    return _Processes(cpu, memory, fields[0].decode())


def own_gpus() -> List[str]:
    """Their indexes or UUIDs. Several workers of a node take one each, and a single one takes all."""
    count = placement.planned_gpus_per_node()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [] if not count else listed.split(",") if listed else [str(index) for index in range(count)]
    return [gpus[placement.local_rank() % len(gpus)]] if gpus and placement.shares_node() else gpus


def _gpu_use(gpus: List[str]) -> Optional[Tuple[float, int]]:
    """The mean share of the time that they were busy, and the most memory that one holds."""
    query = "--query-gpu=index,uuid,utilization.gpu,memory.used"
    said = programs.call(["nvidia-smi", query, "--format=csv,noheader,nounits"])[1]
    rows = [line.split(", ") for line in said.splitlines() if line.count(", ") == 3]
    own = [row for row in rows if any(row[0] == gpu or row[1].startswith(gpu) for gpu in gpus)]
    own = [row for row in own if row[2].isdecimal() and row[3].isdecimal()]
    return (sum(int(row[2]) for row in own) / len(own) / 100, max(int(row[3]) for row in own)) if own else None
