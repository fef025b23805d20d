"""Waits for a run, and shows how far it is."""

import time

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hpcflow.analysis.outcome import Outcome, outcome
from hpcflow.backends import backend_of
from hpcflow.backends.state import JobState
from hpcflow.runs.folder import Attempt, RunFolder, read_json
from hpcflow.worker import records

_FILE_SECONDS = 0.3
_SETTLING_SECONDS = 3
# The controller is shared by everybody on the cluster, so questions to it thin out.
_FIRST_QUESTION_SECONDS, _LAST_QUESTION_SECONDS = 2.0, 60.0


def follow(folder: RunFolder, timeout_seconds: float | None, progress: bool) -> Outcome:
    """Returns when the run has finished, or raises TimeoutError."""
    deadline = None if timeout_seconds is None else time.monotonic() + timeout_seconds
    backend, local = backend_of(folder), folder.plan.scheduler == "local"
    job, seen, pause, ask_at = JobState("unknown"), None, 0.0, 0.0
    with _Display(Console(stderr=True, quiet=not progress)) as display:
        while True:
            job_id, attempt = folder.latest()
            ended = bool(attempt and attempt.ended)
            if (attempt, ended) != seen:
                seen, pause, ask_at = (attempt, ended), _FIRST_QUESTION_SECONDS, 0.0
            if local or time.monotonic() >= ask_at:
                job = backend.state(folder, job_id or "")
                ask_at, pause = time.monotonic() + pause, min(pause * 1.5, _LAST_QUESTION_SECONDS)
                if ended or job.phase in ("ended", "unknown"):
                    result = outcome(folder, job)
                    # While Slurm still holds a job that did not complete, it may yet requeue it.
                    if result.state == "completed" or (result.finished and job.phase != "running"):
                        display.show(attempt, job)
                        return _settled(folder, job, result)
            display.show(attempt, job)
            if deadline is not None and time.monotonic() > deadline:
                raise TimeoutError(f"{folder.path} has not finished after {timeout_seconds} seconds")
            time.sleep(_FILE_SECONDS)


def _settled(folder: RunFolder, job: JobState, result: Outcome) -> Outcome:
    """A worker's last word can arrive just after its job has ended."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    while any(worker.state == "lost" for worker in result.workers) and time.monotonic() < deadline:
        time.sleep(_FILE_SECONDS)
        result = outcome(folder, job)
    return result


class _Display(Live):
    """Rank 0's output, above one line that is redrawn on a terminal and printed on change elsewhere."""

    def __init__(self, console: Console) -> None:
        super().__init__(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._offsets: dict[Attempt, int] = {}
        self._waiting = ""

    def show(self, attempt: Attempt | None, job: JobState) -> None:
        line = f"waiting ({job.detail})" if job.phase != "running" and job.detail else ""
        if line and line != self._waiting and not self.console.is_terminal and job.phase != "ended":
            self.console.print(Text(line))
        self._waiting = line
        if attempt:
            self._relay(attempt)
        self.update(Text(line or (attempt and _progress(attempt)) or "starting"), refresh=True)

    def _relay(self, attempt: Attempt) -> None:
        offset = self._offsets.get(attempt, 0)
        try:
            with (attempt.worker(0) / records.STDOUT).open("rb") as file:
                file.seek(offset)
                block = file.read(2**20)
        except OSError:
            return
        whole_lines = block[: block.rfind(b"\n") + 1] or (block if len(block) == 2**20 else b"")
        self._offsets[attempt] = offset + len(whole_lines)
        if whole_lines:
            self.console.print(Text.from_ansi(whole_lines.decode(errors="replace").rstrip("\n")), soft_wrap=True)


def _progress(attempt: Attempt) -> str | None:
    now = read_json(attempt.worker(0) / records.PROGRESS) or {}
    try:
        bar = "#" * round(20 * now["fraction"])
        return f"epoch {now['epoch']}/{now['epochs']} [{bar:-<20}] {now['fraction']:4.0%}  loss {now['loss']:.4f}"
    except (KeyError, TypeError, ValueError):
        return None
