"""Names the cause of a failure."""

import os
from dataclasses import replace
from pathlib import Path

from hpcflow import places
from hpcflow.api import PathLike
from hpcflow.config import with_defaults
from hpcflow.diagnosis import Diagnosis
from hpcflow.findings import InputError
from hpcflow.places.returns import Need
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site


def why(run: PathLike | None = None, *, cluster: PathLike | None = None) -> Diagnosis:
    """Find out why a job failed, and return a `Diagnosis`.

    For a sweep, hpcflow explains the first point that failed. If no point failed, it explains the first that diverged.

    Parameters
    ----------
    run
        A run, a sweep, a job id, or the log file of any job. The default is the latest run.
    cluster
        The cluster that ran the job, so that the fix can name its modules.
    """
    from hpcflow.diagnosis.of_log import diagnose_log
    from hpcflow.diagnosis.of_run import diagnose_run
    from hpcflow.lifecycle.outcome import unfinished_points
    from hpcflow.results.metrics import of_runs

    site = load_site(os.fspath(cluster)) if cluster else None
    target = _run_or_log(run)
    if isinstance(target, Path):
        return diagnose_log(target, site or load_site(with_defaults({}).cluster))
    runs = of_runs(target.runs(), Need.RESULTS)
    if runs[0].folder == target:
        return diagnose_run(runs[0], site)
    failed = [one for one in runs if one.result.state in ("failed", "cancelled")]
    diverged = [] if failed else [one for one in runs if one.divergence]
    first = (failed or diverged or [one for one in runs if one.result.state != "completed"] or runs)[0]
    diagnosis = diagnose_run(first, site)
    tally = f"{len(diverged)} of {len(runs)} points diverged; " if diverged else ""
    if failed:
        tally = f"{unfinished_points([one.result for one in runs])}; "
    return replace(diagnosis, message=f"{tally}in {first.folder.path.name}, {diagnosis.message}")


def _run_or_log(run: PathLike | None) -> lookup.Found | Path:
    path = Path(os.path.expanduser(run or "."))
    if path.exists() and not path.is_dir():
        home = RunFolder(path.absolute().parent)
        return home if home.exists() and places.log_of(home, home.latest()[0]) == path.absolute() else path
    try:
        return lookup.find(run)
    except InputError:
        if run is None:
            raise
        if (log := Path(f"slurm-{run}.out")).is_file():
            return log
        raise InputError(
            "why",
            f"{run} is not a run, a log file or a job id in this folder",
            "name a run folder, or a file such as slurm-123.out",
        ) from None
