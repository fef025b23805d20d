"""Waits for a run, and shows how far it is."""

import collections
import math
import time
from collections.abc import Callable, Iterable, Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hpcflow import places
from hpcflow.findings import warning
from hpcflow.lifecycle import stalls
from hpcflow.lifecycle.outcome import Outcome, job_state, outcome, outcomes
from hpcflow.lifecycle.restarts import Restarts
from hpcflow.logfiles.tail import Tail, as_last_drawn
from hpcflow.places.returns import Need
from hpcflow.places.state import JobState
from hpcflow.runs.folder import Attempt, RunFolder, read_json
from hpcflow.runs.lookup import check_still_there
from hpcflow.worker.format import records

_FILE_SECONDS = 0.3
_SETTLING_SECONDS = 3
_LOOK_SECONDS = 3
_LAST_BYTES = 2**23
# The controller is shared by everybody on the cluster, so questions to it thin out.
_FIRST_QUESTION_SECONDS = 5.0


def follow(folder: RunFolder, timeout_seconds: float | None, progress: bool) -> None:
    """Returns when the run has finished, or raises TimeoutError."""
    with _Display(Console(stderr=True, quiet=not progress), Restarts(folder)) as display:
        lookout = _Lookout(display.console)

        def show(attempt: Attempt | None, job: JobState) -> None:
            display.show(attempt, job)
            if progress and attempt and not attempt.ended and job.phase == "running" and lookout.due(folder):
                lookout.tell([stalls.news(folder, outcome(folder, job))])

        result = watch(folder, timeout_seconds, show, Need.RESULTS if progress else Need.STATE)
        if progress and result.attempt:
            display.show_the_rest(result.attempt)


def watch(
    folder: RunFolder, timeout_seconds: float | None, show: Callable[[Attempt | None, JobState], None], need: Need
) -> Outcome:
    """Calls `show` a few times a second, and once more at the end."""
    pace, job, seen = _Pace(folder, timeout_seconds), JobState("unknown"), None
    while True:
        check_still_there(folder.path)
        job_id, attempt = folder.latest()
        ended = bool(attempt and attempt.ended)
        if (attempt, ended) != seen:
            seen = attempt, ended
            if ended:
                pace.hurry()
            elif attempt and job.phase == "pending":
                job = JobState("running")
        if pace.due():
            job = job_state(folder, job_id, need)
            attempt = folder.latest()[1]
            if ended or job.phase in ("ended", "unknown"):
                result = outcome(folder, job)
                # While Slurm still holds a job that did not complete, it may yet requeue it.
                if result.state == "completed" or (result.finished and job.phase != "running"):
                    show(attempt, job)
                    return _settled(folder, job, result)
        show(attempt, job)
        pace.sleep()


def follow_all(folders: Sequence[RunFolder], timeout_seconds: float | None, progress: bool) -> None:
    pace, console, said, quiet = _Pace(folders[0], timeout_seconds), Console(stderr=True, quiet=not progress), "", False
    waiting, finished = list(folders), collections.Counter[str]()
    lookout = _Lookout(console)
    while waiting:
        check_still_there(waiting[0].top)
        was_quiet, quiet = quiet, all((attempt := folder.latest()[1]) and attempt.ended for folder in waiting)
        if quiet and not was_quiet:
            pace.hurry()
        if pace.due():
            results = list(zip(waiting, outcomes(waiting), strict=True))
            if progress and lookout.due(folders[0]):
                explained = stalls.with_reasons(waiting, [result for _, result in results], failures=False)
                lookout.tell(stalls.of_points(waiting, explained))
            finished.update(result.state for _, result in results if result.finished)
            waiting = [folder for folder, result in results if not result.finished]
            counts = finished + collections.Counter(result.state for _, result in results if not result.finished)
            if (line := ", ".join(f"{count} {state}" for state, count in counts.items())) != said:
                console.print(said := line)
        if waiting:
            pace.sleep()


class _Lookout:
    """Tells once of each rank that is frozen or has left early."""

    def __init__(self, console: Console) -> None:
        self._console, self._looked_at, self._told = console, time.monotonic(), set[object]()

    def due(self, folder: RunFolder) -> bool:
        """Looking reads a file of every rank's."""
        if time.monotonic() - self._looked_at < max(_LOOK_SECONDS, folder.plan.workers / 20):
            return False
        self._looked_at = time.monotonic()
        return True

    def tell(self, news: Iterable[stalls.Stall | None]) -> None:
        for stall in filter(None, news):
            if (gist := (stall.point, stall.kind, stall.worker)) not in self._told:
                self._told.add(gist)
                fix = "if the job is stuck, cancel it. With --stall-limit, hpcflow ends a stuck job automatically"
                self._console.print(Text(str(warning("job", stall.text, fix))), soft_wrap=True)


class _Pace:
    """When to ask the scheduler next."""

    def __init__(self, folder: RunFolder, timeout_seconds: float | None) -> None:
        self._longest = places.scheduler_of(folder).longest_pause_seconds
        self._deadline = math.inf if timeout_seconds is None else time.monotonic() + timeout_seconds
        self._pause, self._ask_at = _FIRST_QUESTION_SECONDS, 0.0

    def hurry(self) -> None:
        """The files show that the job is ending."""
        self._pause, self._ask_at = _FIRST_QUESTION_SECONDS / 2, 0.0

    def due(self) -> bool:
        if time.monotonic() < self._ask_at:
            return False
        self._ask_at, self._pause = (
            time.monotonic() + min(self._pause, self._longest),
            min(self._pause * 2, self._longest),
        )
        return True

    def sleep(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError("the run has not finished in time")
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

    def __init__(self, console: Console, restarts: Restarts) -> None:
        super().__init__(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._tail, self._restarts = Tail(), restarts
        self._waiting = ""

    def show(self, attempt: Attempt | None, job: JobState) -> None:
        line = (
            ""
            if job.phase == "ended"
            else f"{'' if job.phase == 'running' else 'waiting: '}{job.detail}" * bool(job.detail)
        )
        line += f"; expected to start at {job.expected_start}" if line and job.expected_start else ""
        if line and line != self._waiting and not self.console.is_terminal:
            self.console.print(Text(line))
        self._waiting = line
        if attempt and not self.console.quiet:
            self._print("\n".join(self._restarts.on_start(attempt)))
            self._print(self._tail.new_lines(attempt.worker(0) / records.STDOUT))
            self._print("\n".join(self._restarts.on_end(attempt)))
        self.update(Text(line or (attempt and progress_line(attempt)) or "starting"), refresh=True)

    def show_the_rest(self, attempt: Attempt) -> None:
        """A job can write faster than a terminal shows. Its last lines matter most."""
        path = attempt.worker(0) / records.STDOUT
        if skipped := self._tail.skip_to_last(path, _LAST_BYTES):
            self._print(f"[{skipped / 2**20:,.1f} MiB of output are not shown here. The full output is in {path}]")
        while lines := self._tail.new_lines(path, to_the_end=True):
            self._print(lines)

    def _print(self, lines: str) -> None:
        if lines := lines.rstrip("\n"):
            self.console.print(Text.from_ansi(as_last_drawn(lines)), soft_wrap=True)


def progress_line(attempt: Attempt) -> str | None:
    now = read_json(attempt.worker(0) / records.PROGRESS) or {}
    try:
        bar = "#" * round(20 * now["fraction"])
        return f"epoch {now['epoch']}/{now['epochs']} [{bar:-<20}] {now['fraction']:4.0%}  loss {now['loss']:.4f}"
    except (KeyError, TypeError, ValueError):
        return None
