"""How a run stands, from its workers' own records and, where they leave it open, from the scheduler."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcflow import places
from hpcflow.places.returns import Need
from hpcflow.places.scheduler import Scheduler
from hpcflow.places.state import JobState
from hpcflow.runs.folder import Attempt, RunFolder, read_json
from hpcflow.worker.format import records
from hpcflow.worker.format.parser import MOUNTED

_LAST_WORDS = ("completed", "failed", "stopped", "interrupted")
_SILENCE_SECONDS = 5 * records.HEARTBEAT_SECONDS
SAVED_IN_A_CONTAINER = "it saved its work when told to stop. To continue, start the container again, or run its run.sh"


@dataclass(frozen=True)
class Worker:
    rank: int
    state: str
    cause: str | None
    status: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    state: str
    job_id: str | None
    attempt: Attempt | None
    workers: list[Worker]
    culprit: Worker | None = None
    cause: str | None = None
    log: Path | None = None  # where to read more about a failure
    job: JobState | None = None  # the scheduler's answer, where it was needed

    @property
    def finished(self) -> bool:
        return self.state not in ("pending", "running")


def outcome(folder: RunFolder, job: JobState | None = None) -> Outcome:
    """`job` is the scheduler's answer, for a caller that has one already."""
    if job is None:
        return outcomes([folder])[0]
    job_id, attempt = folder.latest()
    ranks = range((attempt and attempt.workers) or folder.plan.workers)
    statuses = [read_json(attempt.worker(rank) / records.STATUS) if attempt else None for rank in ranks]
    if not job.uploading and all(status and status.get("state") == "completed" for status in statuses):
        return Outcome("completed", job_id, attempt, [Worker(r, "completed", None, statuses[r] or {}) for r in ranks])
    if job_id is None and attempt is None and not job.stale:  # Else the reply to its submission may have been lost.
        return Outcome("not_submitted", None, None, [Worker(rank, "not_started", None, {}) for rank in ranks])

    phase = _phase_by_files(attempt, statuses) if job.phase == "unknown" else job.phase
    # A job that has written its exit code has only moments left, unless it is back in the queue.
    over = phase == "ended" or (phase == "running" and attempt is not None and attempt.ended and not attempt.requeued)
    over = over and not job.uploading
    workers = [_worker(rank, statuses[rank], attempt, over or phase == "pending") for rank in ranks]
    if not over:
        return Outcome(phase, job_id, attempt, workers, cause=job.detail or None, job=job)

    if job.detail == "CANCELLED" or (job_id and folder.submission().get("cancelled") == job_id):
        return Outcome("cancelled", job_id, attempt, workers, job=job)
    if attempt and attempt.stalled:
        cause = f"--stall-limit ended it, because {attempt.stalled}"
        return Outcome("failed", job_id, attempt, workers, None, cause, places.log_of(folder, job_id), job)
    workers, culprit = _blame(workers, attempt) if attempt else (workers, None)
    if attempt and culprit:
        log = attempt.worker(culprit.rank) / records.STDERR
        return Outcome("failed", job_id, attempt, workers, culprit, culprit.cause, log, job)
    log = places.log_of(folder, job_id)
    return Outcome("failed", job_id, attempt, workers, None, _cause_of_job(folder, workers, job, log), log, job)


def outcomes(folders: Sequence[RunFolder], need: Need = Need.STATE) -> list[Outcome]:
    """With one question to each scheduler. Where the files here are a copy, those for the `need` are fetched."""
    results = [outcome(folder, JobState("unknown")) for folder in folders]
    open_ones: dict[Scheduler, list[int]] = {}
    for index, (folder, result) in enumerate(zip(folders, results, strict=True)):
        scheduler = places.scheduler_of(folder)
        if scheduler.transport.is_copy or (result.job_id and result.state != "completed"):
            open_ones.setdefault(scheduler, []).append(index)
    for scheduler, indexes in open_ones.items():
        jobs = [(folders[index], results[index].job_id or "") for index in indexes]
        for index, job in zip(indexes, scheduler.transport.pull(jobs, need, scheduler.states), strict=True):
            results[index] = outcome(folders[index], job)
    return results


def job_state(folder: RunFolder, job_id: str | None, need: Need) -> JobState:
    scheduler = places.scheduler_of(folder)
    return scheduler.transport.pull([(folder, job_id or "")], need, scheduler.states)[0]


def fetch(folders: Sequence[RunFolder], need: Need) -> dict[RunFolder, Outcome]:
    """Brings up to date those that are copies, and gives their outcomes. Nobody is asked about the others."""
    copies = [folder for folder in folders if places.scheduler_of(folder).transport.is_copy]
    return dict(zip(copies, outcomes(copies, need), strict=True))


def _phase_by_files(attempt: Attempt | None, statuses: list[dict[str, Any] | None]) -> str:
    if attempt is None:
        return "pending"
    if attempt.ended:
        return "pending" if attempt.requeued else "ended"
    heard = [status for status in statuses if status]
    if not heard:  # setup.sh may be building, which leaves no heartbeat.
        return "running"
    beats = [status.get("updated") for status in heard if status.get("state") not in _LAST_WORDS]
    alive = any(isinstance(beat, int | float) and time.time() - beat < _SILENCE_SECONDS for beat in beats)
    return "running" if alive else "ended"


def _worker(rank: int, status: dict[str, Any] | None, attempt: Attempt | None, over: bool) -> Worker:
    if status is None:
        if attempt and (attempt.worker(rank) / records.STATUS).exists():
            return Worker(rank, "unknown", f"its {records.STATUS} is damaged", {})
        return Worker(rank, "not_started", "it never started" if over and attempt else None, {})
    if status.get("state") in _LAST_WORDS:
        return Worker(rank, status["state"], status.get("cause"), status)
    if over:
        return Worker(
            rank, "lost", "it ended without a record: its supervisor was killed, or its node went down", status
        )
    return Worker(rank, "running", None, status)


def _blame(workers: list[Worker], attempt: Attempt) -> tuple[list[Worker], Worker | None]:
    """The worker that brought the job down, and the workers with mere echoes of it shown as stopped."""
    first = attempt.first_to_end
    failed = sorted((worker for worker in workers if worker.state == "failed"), key=lambda worker: worker.rank != first)
    echoes = {w.rank for w in failed if _lost_a_peer(attempt, w.rank)}
    # Silence singles a worker out only if another had its say.
    silent = [worker for worker in workers if worker.state in ("lost", "not_started", "unknown")]
    suspects = [w for w in failed if w.rank not in echoes] + (silent if len(silent) < len(workers) else []) + failed
    if not suspects:
        return workers, None
    culprit = suspects[0]
    echoes.discard(culprit.rank)
    cause = f"it lost contact with worker {culprit.rank}"
    return [replace(w, state="stopped", cause=cause) if w.rank in echoes else w for w in workers], culprit


def _lost_a_peer(attempt: Attempt, rank: int) -> bool:
    from hpcflow.logfiles.scanner import scan_if_there  # Only a failure pays for the signatures.

    return any(hit.signature.peer for hit in scan_if_there(attempt.worker(rank) / records.STDERR, 2**14).hits)


def _cause_of_job(folder: RunFolder, workers: list[Worker], job: JobState, log: Path) -> str:
    if job.detail not in ("", "FAILED", "COMPLETED"):
        return f"it was ended as {job.detail}"
    if any(worker.state == "interrupted" for worker in workers):
        if (folder.path / MOUNTED / "copied").is_dir():  # Only a container's run.sh makes this folder.
            return SAVED_IN_A_CONTAINER
        return "it saved its work when told to stop, and was not requeued. `hpcflow resume` continues from there"
    if any(worker.state != "not_started" for worker in workers):
        return "every worker was stopped from outside"
    errors = [line for line in records.last_lines(log, 30).splitlines() if line.startswith("error: ")]
    return errors[-1].removeprefix("error: ") if errors else "no worker started"


def unfinished_points(results: Sequence[Outcome]) -> str:
    """How many points of a sweep failed or were cancelled, in words."""
    failed, cancelled = (sum(result.state == state for result in results) for state in ("failed", "cancelled"))
    were_cancelled = f"{'was' if cancelled == 1 else 'were'} cancelled"
    if not failed:
        return f"{cancelled} of {len(results)} points {were_cancelled}"
    return f"{failed} of {len(results)} points failed" + f", and {cancelled} {were_cancelled}" * bool(cancelled)
