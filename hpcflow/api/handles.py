"""Run and Sweep: handles on folders, which read every answer afresh."""

import collections
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from hpcflow import interrupts
from hpcflow.api import cancelling
from hpcflow.api.preparing import PathLike
from hpcflow.api.submitting import check_idle, check_no_strays, confirm, replan, submit, submit_points
from hpcflow.findings import InputError, refusing
from hpcflow.lifecycle import stalls
from hpcflow.lifecycle.outcome import Outcome, outcome, outcomes
from hpcflow.logfiles.tail import as_last_drawn
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lock import exclusively
from hpcflow.runs.sweep import SweepFolder
from hpcflow.worker.format import items, limits, records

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

    def _folders(self) -> list[RunFolder]:
        return lookup.runs_in(lookup.find(self.path))

    def _summary(self, by: By) -> "pandas.DataFrame":
        from hpcflow.results.summary import summary

        return summary(self._folders(), by)

    @property
    def state(self) -> str:
        """not_submitted, pending, running, completed, failed or cancelled."""
        return _overall(self._states(outcomes(self._folders())))

    def _states(self, results: list[Outcome]) -> list[str]:
        return _states_of(lookup.find(self.path), results)

    def cancel(self) -> None:
        """Stop it, or raise HpcflowError if that cannot be done. Does nothing if it has finished."""
        cancelling.cancel(self._folders())


class Run(_Handle):
    """A run folder, and the job in it."""

    @property
    def job_id(self) -> str | None:
        return RunFolder(self.path).latest()[0]

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> Self:
        """Block until the run has finished, well or badly. Raises TimeoutError after `timeout` seconds."""
        from hpcflow.lifecycle.follow import follow

        follow(RunFolder(self.path), timeout, progress)
        return self

    def status(self) -> dict[str, Any]:
        """The state, with the reason for it and, for a waiting job, Slurm's estimate of its start."""
        result = outcome(RunFolder(self.path))
        return {
            "run": self.path.name,
            "state": result.state,
            "job_id": result.job_id,
            "attempt": result.attempt and result.attempt.number,
            "reason": stalls.news(RunFolder(self.path), result) or result.cause,
            "expected_start": result.job and result.job.expected_start,
            "stale": bool(result.job and result.job.stale),
            "failed_worker": result.culprit and result.culprit.rank,
            "workers": dict(collections.Counter(worker.state for worker in result.workers)),
            "items": self._items(result.finished),
        }

    @refusing("run")
    def _items(self, over: bool) -> dict[str, int] | None:
        if not RunFolder(self.path).plan.inputs:
            return None
        return dict(collections.Counter(row["state"] for row in items.rows(self.path, over)))

    def logs(self, worker: int = 0, *, stderr: bool = False) -> str:
        """What a worker has printed in the latest attempt."""
        attempt = outcome(RunFolder(self.path)).attempt
        path = attempt and attempt.worker(worker) / (records.STDERR if stderr else records.STDOUT)
        if not (path and path.exists()):
            return ""
        with refusing("logs"):
            return as_last_drawn(limits.WHOLE_LOG.check(path).read_bytes().decode(errors="replace"))

    @interrupts.undone_if_cut_short()
    def resume(self, **resources: Any) -> Self:
        """Go on from the checkpoint of a failed or cancelled run, with other `nodes`, `time` and so on if given."""
        folder = RunFolder(self.path)
        with exclusively(folder):
            check_idle([folder])
            if self.state == "completed" and not folder.plan.inputs:  # A pool may have failed or new inputs.
                message = f"{folder.shell_path} has completed, so there is nothing to resume"
                raise InputError("run", message, "start a new run")
            if resources:
                replan([folder], resources)
            submit(RunFolder(self.path), "sbatch")
        confirm(folder)
        return self

    def summary(self, by: By = "worker") -> "pandas.DataFrame":
        return self._summary(by)


class Sweep(_Handle):
    """A folder of runs that differ in their settings or sizes."""

    @property
    def runs(self) -> list[Run]:
        return [Run(folder.path) for folder in self._folders()]

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> Self:
        """Block until every point has finished. Raises TimeoutError after `timeout` seconds."""
        from hpcflow.lifecycle.follow import follow_all

        follow_all(self._folders(), timeout, progress)
        return self

    def status(self) -> dict[str, Any]:
        folders = self._folders()
        results = outcomes(folders)
        waiting = next((result.cause for result in results if result.state == "pending"), None)
        return {
            "run": self.path.name,
            "state": _overall(self._states(results)),
            "reason": next(stalls.news_of_points(folders, results), waiting),
            "stale": any(result.job and result.job.stale for result in results),
            "points": dict(collections.Counter(self._states(results))),
        }

    @interrupts.undone_if_cut_short()
    def resume(self, **resources: Any) -> Self:
        """Submit only the points that failed, were cancelled or never started."""
        sweep, folders = SweepFolder(self.path), self._folders()
        with exclusively(folders[0]):
            pairs = zip(folders, outcomes(folders), strict=True)
            again = [folder for folder, result in pairs if result.finished and result.state != "completed"]
            if not again:
                raise InputError("run", f"no point of {sweep.shell_path} has failed", "see: hpcflow status")
            check_no_strays(again)
            if resources:
                replan(again, resources, sweep)
            submit_points(sweep, [int(folder.path.name.removeprefix("point_")) for folder in again])
        confirm(folders[0])
        return self

    def summary(self, by: By = "run") -> "pandas.DataFrame":
        """One frame for all points, with a column for each setting."""
        return self._summary(by)

    def scaling(self) -> "pandas.DataFrame":
        """For a scaling study: throughput, speed-up, parallel efficiency and cost at each size."""
        from hpcflow.results.scaling import table

        if not SweepFolder(self.path).scales:
            raise InputError("scale", f"{self.path.name} is a sweep over settings, not sizes", "use: hpcflow summary")
        return table(SweepFolder(self.path))


def _states_of(found: lookup.Found, results: list[Outcome]) -> list[str]:
    """`results` are of those of its runs that can be read."""
    count = len(found.points()) if isinstance(found, SweepFolder) else 1
    return [result.state for result in results] + ["unreadable"] * (count - len(results))


def _overall(each: list[str]) -> str:
    states = {"failed" if state == "unreadable" else state for state in each}
    return next(
        state
        for state in ("running", "pending", "failed", "cancelled", "not_submitted", "completed")
        if state in states
    )


def open_run(run: PathLike | None = None) -> Run | Sweep:
    """Reopen a run or a sweep by its folder or job id. Left out, it is the latest."""
    found = lookup.find(run)
    return Sweep(found.path) if isinstance(found, SweepFolder) else Run(found.path)


def run_rows() -> list[dict[str, Any]]:
    nearby, readable, rows = lookup.nearby(), [], []
    for found in nearby:
        with contextlib.suppress(InputError):
            readable += [found] if lookup.runs_in(found)[0].plan else []
    try:
        rows = _rows(readable)  # With one question to Slurm for them all.
    except (InputError, OSError):  # One of them is damaged further in.
        for found in list(readable):
            try:
                rows += _rows([found])
            except (InputError, OSError):
                readable.remove(found)
    blank = dict.fromkeys(_RUN_COLUMNS)
    return rows + [blank | {"run": found.path.name, "state": "unreadable"} for found in nearby if found not in readable]


def _rows(nearby: list[lookup.Found]) -> list[dict[str, Any]]:
    groups = {found: lookup.runs_in(found) for found in nearby}
    results = iter(outcomes([folder for folders in groups.values() for folder in folders]))
    rows = []
    for found, folders in groups.items():
        own, plan = [next(results) for _ in folders], folders[0].plan
        job_id, states = own[0].job_id and own[0].job_id.partition("_")[0], _states_of(found, own)
        points = len(states) if isinstance(found, SweepFolder) else None
        values = (found.path.name, plan.workload, plan.site, job_id, _overall(states), plan.workers, points)
        rows.append(dict(zip(_RUN_COLUMNS, values, strict=True)))
    return rows


_RUN_COLUMNS = ("run", "workload", "cluster", "job_id", "state", "workers", "points")


def list_runs() -> "pandas.DataFrame":
    """The runs and sweeps below the current folder, the latest first."""
    import pandas

    return pandas.DataFrame(run_rows(), columns=list(_RUN_COLUMNS))
