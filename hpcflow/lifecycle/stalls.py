"""Finds a rank that the others are waiting for: one that is frozen or idle, has left early, or that Horovod misses."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from hpcflow import places
from hpcflow.lifecycle.outcome import Outcome, Worker, fetch
from hpcflow.places.returns import Need
from hpcflow.runs.folder import Attempt, RunFolder, number
from hpcflow.slurm.times import in_words
from hpcflow.worker.format import records

if TYPE_CHECKING:
    from hpcflow.logfiles.scanner import Hit

IDLE_SECONDS = 300
_FROZEN_SECONDS = 3
_LEFT_SECONDS = 10
_UNHEARD_SECONDS = 3 * records.HEARTBEAT_SECONDS
_TAIL_BYTES = 2**20


@dataclass(frozen=True)
class Stall:
    worker: int | None
    text: str
    kind: str
    seconds: float = 0  # for which the others have shown no progress, if it left
    hits: "Sequence[Hit]" = ()  # Horovod's own words
    point: str | None = None  # of a sweep


def find(folder: RunFolder, result: Outcome) -> Stall | None:
    """While the job runs, or as it stood when it was ended."""
    if not result.attempt or (result.culprit and result.culprit.state == "failed"):
        return None
    left = _left(result) if folder.plan.task.averages else None  # Otherwise no rank waits for another.
    return (
        _by_horovod(folder, result.attempt, result) or _idle(result, frozen=True) or left or _idle(result, frozen=False)
    )


def with_reasons(folders: Sequence[RunFolder], results: Sequence[Outcome], failures: bool) -> list[Outcome]:
    """The same, after fetching the logs of those copies that may have stalled and, if wanted, that have failed."""

    def needs_logs(folder: RunFolder, result: Outcome) -> bool:
        if result.state == "running" and result.attempt:
            return _complained_last(folder, result.attempt, result)
        return failures and result.state == "failed"

    pairs = list(zip(folders, results, strict=True))
    again = fetch([folder for folder, result in pairs if needs_logs(folder, result)], Need.CAUSE)
    return [again.get(folder, result) for folder, result in pairs]


def news(folder: RunFolder, result: Outcome) -> Stall | None:
    """For somebody who is watching a running job."""
    return (find(folder, result) or _unheard(folder, result)) if result.state == "running" else None


def of_points(folders: Sequence[RunFolder], results: Sequence[Outcome]) -> Iterator[Stall]:
    for folder, result in zip(folders, results, strict=True):
        if stall := news(folder, result):
            yield replace(stall, text=f"in {folder.path.name}, {stall.text}", point=folder.path.name)


def _time(seconds: float) -> str:
    return in_words(timedelta(seconds=seconds))


def _is_copy(folder: RunFolder) -> bool:
    return places.scheduler_of(folder).transport.is_copy


def _complained_last(folder: RunFolder, attempt: Attempt, result: Outcome) -> bool:
    """Whether rank 0 wrote to stderr after training last went on. A copy's files have the times of their fetch."""
    live = result.state == "running" and not _is_copy(folder)
    first = records.output_times(attempt.worker(0)) if live else result.workers[0].status
    return len(result.workers) > 1 and number(first, "stderr_at") > number(first, "output_at")


def _alive(result: Outcome) -> list[Worker]:
    stopped = ("stopped", "lost", "interrupted") if result.attempt and result.attempt.stalled else ("stopped", "lost")
    return [worker for worker in result.workers if worker.state in ("running", *stopped)]


def _by_horovod(folder: RunFolder, attempt: Attempt, result: Outcome) -> Stall | None:
    if not _complained_last(folder, attempt, result):
        return None
    from hpcflow.logfiles.scanner import scan_if_there

    scanned = scan_if_there(attempt.worker(0) / records.STDERR, _TAIL_BYTES)
    if not (hits := [hit for hit in scanned.hits if hit.cause == "rank-stalled"]):
        return None
    missing = int(scanned.facts["missing"][:9]) if "missing" in scanned.facts else None
    who = "a worker" if missing is None else f"worker {missing}"
    return Stall(missing, f"{who} has stalled, and the others are waiting for it", "missed", hits=hits)


def _idle(result: Outcome, frozen: bool) -> Stall | None:
    least = _FROZEN_SECONDS if frozen else IDLE_SECONDS
    idle = [w for w in _alive(result) if number(w.status, "idle_seconds") >= least]
    idle = [w for w in idle if w.status.get("frozen") or not frozen]
    if not idle:
        return None
    how = f"{'is' if result.state == 'running' else 'was'} suspended, and " if frozen else ""
    text = f"worker {idle[0].rank} {how}used no CPU for its last {number(idle[0].status, 'idle_seconds'):.0f} seconds"
    return Stall(
        idle[0].rank if len(idle) < len(result.workers) or len(idle) == 1 else None,
        text,
        "frozen" if frozen else "idle",
    )


def _left(result: Outcome) -> Stall | None:
    def left_at(worker: Worker) -> float:
        return number(worker.status, "left_at") or (
            number(worker.status, "ended") if worker.state == "completed" else 0
        )

    gone, others = [w for w in result.workers if left_at(w)], [w for w in _alive(result) if not left_at(w)]
    if not (gone and others):
        return None
    first, running = min(gone, key=left_at), result.state == "running"
    now = time.time() if running else max(number(worker.status, "updated") for worker in others)
    if now - left_at(first) < _LEFT_SECONDS:
        return None
    quiet = now - max(left_at(first), *(number(worker.status, "output_at") for worker in others))
    when = f"{_time(now - left_at(first))} {'ago' if running else 'before the end'}"
    text = f"worker {first.rank} left early, {when}, and worker {others[0].rank} continue{'s' if running else 'd'}"
    return Stall(first.rank, f"{text} without it", "left", quiet)


def _unheard(folder: RunFolder, result: Outcome) -> Stall | None:
    """A copy's files may simply be old."""
    for worker in [] if _is_copy(folder) else _alive(result):
        if (silence := time.time() - number(worker.status, "updated")) > _UNHEARD_SECONDS and worker.status.get("pid"):
            text = f"worker {worker.rank} has not responded for {_time(silence)}: it or its node may be frozen"
            return Stall(worker.rank, text, "unheard")
    return None
