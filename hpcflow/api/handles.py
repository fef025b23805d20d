"""Run and Sweep: handles on folders, which read every answer afresh."""

import collections
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from hpcflow import interrupts
from hpcflow.api import PathLike
from hpcflow.findings import InputError, refusing
from hpcflow.lifecycle import stalls
from hpcflow.lifecycle.cancel import cancel
from hpcflow.lifecycle.outcome import Outcome, outcomes
from hpcflow.lifecycle.wait import until_finished
from hpcflow.logfiles.tail import as_last_drawn
from hpcflow.places.returns import Need
from hpcflow.results.names import Direction
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.sweep import StudyFolder, SweepFolder
from hpcflow.worker.format import limits, records

if TYPE_CHECKING:
    import pandas

By = Literal["worker", "epoch", "run", "item"]


class _Handle:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return self._summary("run").dropna(axis="columns", how="all").to_html(index=False, na_rep="")

    def _found(self) -> lookup.Found:
        return lookup.find(self.path)

    def _summary(self, by: By, best: str | None = None, direction: Direction | None = None) -> "pandas.DataFrame":
        from hpcflow.api.summary import summarised

        return summarised([self.path], by, best, direction).table.frame()

    @interrupts.undone_if_cut_short()
    def _resume(self, resources: dict[str, Any]) -> Self:
        from hpcflow.lifecycle.resume import resume

        resume(self._found(), resources)
        return self

    @property
    def state(self) -> str:
        """The state now: `not_submitted`, `pending`, `running`, `completed`, `failed` or `cancelled`."""
        found = self._found()
        return overall(states_of(found, outcomes(found.runs())))

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> Self:
        """Wait until every job has ended, whether it succeeded or failed. Return this object.

        If `timeout` seconds pass first, this raises `TimeoutError`. With `progress`, it shows the progress meanwhile.
        """
        until_finished(lookup.check_still_there(self.path), timeout, progress)
        return self

    def cancel(self, *, gone: bool = False) -> None:
        """Stop every job that has not ended, or raise `HpcflowError` if that is not possible.

        A local job has ended by the time this returns. Use `gone` if the job was deleted from its cloud, or if its
        folder was deleted from the login node. hpcflow then records the job as ended.
        """
        cancel(self._found().runs(), gone)


class Run(_Handle):
    """One run folder and its job. `path` is the run folder.

    The object stores only that path, so every answer is up to date. You can pass a `Run` to any function that takes a
    path. A notebook displays it as its summary.
    """

    @property
    def job_id(self) -> str | None:
        """The job id of the latest attempt, or `None` if the run has not been submitted."""
        return RunFolder(self.path).latest()[0]

    def status(self) -> dict[str, Any]:
        """Return the dict that `hpcflow status --json` prints.

        It contains the state and the reason for it. For a waiting job, it also contains the expected start time.
        """
        folder = RunFolder(self.path)
        (result,) = stalls.with_reasons([folder], outcomes([folder]), failures=True)
        stall, items = stalls.news(folder, result), folder.plan.task.items(self.path, result.finished)
        return {
            "run": self.path.name,
            "state": result.state,
            "job_id": result.job_id,
            "attempt": result.attempt and result.attempt.number,
            "reason": stall.text if stall else result.cause,
            "expected_start": result.job and result.job.expected_start,
            "stale": bool(result.job and result.job.stale),
            "failed_worker": result.culprit and result.culprit.rank,
            "workers": dict(collections.Counter(worker.state for worker in result.workers)),
            "items": None if items is None else dict(collections.Counter(row["state"] for row in items)),
        }

    def logs(self, worker: int = 0, *, stderr: bool = False) -> str:
        """Return what one worker printed in the latest attempt. `worker` is its rank.

        You get its stdout, or its stderr if `stderr` is true.
        """
        attempt = outcomes([RunFolder(self.path)], Need.RESULTS)[0].attempt
        path = attempt and attempt.worker(worker) / (records.STDERR if stderr else records.STDOUT)
        if not (path and path.exists()):
            return ""
        with refusing("logs"):
            return as_last_drawn(limits.WHOLE_LOG.check(path).read_bytes().decode(errors="replace"))

    def resume(self, **resources: Any) -> Self:
        """Continue a failed or cancelled run from its checkpoint. Return this object without waiting."""
        return self._resume(resources)

    def summary(self, by: By = "worker") -> "pandas.DataFrame":
        """Return the results as a DataFrame. `by` says what each row is: `"worker"`, `"epoch"`, `"run"` or `"item"`."""
        return self._summary(by)


class Sweep(_Handle):
    """A folder of runs that differ in their settings or sizes. `path` is that folder, and each run is a point.

    Like a `Run`, a `Sweep` is always up to date, can be used as a path, and displays as its summary in a notebook.
    """

    @property
    def runs(self) -> list[Run]:
        """A list with one `Run` for each point."""
        return [Run(folder.path) for folder in self._found().runs()]

    def status(self) -> dict[str, Any]:
        """Return the dict that `hpcflow status --json` prints. It includes the number of points in each state."""
        folders = (found := self._found()).runs()
        results = stalls.with_reasons(folders, outcomes(folders), failures=False)
        waiting = next((result.cause for result in results if result.state == "pending"), None)
        states = states_of(found, results)
        return {
            "run": self.path.name,
            "state": overall(states),
            "reason": next((stall.text for stall in stalls.of_points(folders, results)), waiting),
            "stale": any(result.job and result.job.stale for result in results),
            "points": dict(collections.Counter(states)),
        }

    def resume(self, **resources: Any) -> Self:
        """Submit the points that failed, were cancelled or never started. Return this object without waiting."""
        return self._resume(resources)

    def summary(
        self, by: By = "run", *, best: str | None = None, direction: Direction | None = None
    ) -> "pandas.DataFrame":
        """Return one DataFrame for all points, with a column for each setting. `by` says what each row is.

        With `best`, the points are ranked by that metric, and the best point comes first. `direction` is `"min"` or
        `"max"`, and says whether the lowest or the highest value wins.
        """
        return self._summary(by, best, direction)

    def scaling(self) -> "pandas.DataFrame":
        """Return the table of a scaling study: throughput, speed-up, parallel efficiency and cost at each size."""
        from hpcflow.results.scaling import table

        if not (study := StudyFolder(self.path)).exists():
            raise InputError("scale", f"{self.path.name} is a sweep over settings, not sizes", "use: hpcflow summary")
        return table(study)


def states_of(found: lookup.Found, results: list[Outcome]) -> list[str]:
    """`results` are of those of its runs that can be read."""
    return [result.state for result in results] + ["unreadable"] * (len(found.members()) - len(results))


def overall(each: list[str]) -> str:
    states = {"failed" if state == "unreadable" else state for state in each}
    order = ("running", "pending", "failed", "cancelled", "not_submitted", "completed")
    return next(state for state in order if state in states)


def open_run(run: PathLike | None = None) -> Run | Sweep:
    """Open an existing run or sweep, and return its `Run` or `Sweep`."""
    found = lookup.find(run)
    return Sweep(found.path) if isinstance(found, SweepFolder) else Run(found.path)
