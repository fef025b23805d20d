"""Names the cause of a failure."""

import os
from dataclasses import replace
from pathlib import Path

from hpcflow import places
from hpcflow.api import PathLike
from hpcflow.config import with_defaults
from hpcflow.diagnosis import Diagnosis
from hpcflow.findings import InputError
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.places.returns import Need
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site


def why(run: PathLike | None = None, *, cluster: PathLike | None = None) -> Diagnosis:
    """The cause of a failure, from a run or from any job's log. For a sweep, that of its first failed point."""
    from hpcflow.diagnosis.of_log import diagnose_log
    from hpcflow.diagnosis.of_run import diagnose_run

    site = load_site(os.fspath(cluster)) if cluster else None
    target = _run_or_log(run)
    if isinstance(target, Path):
        return diagnose_log(target, site or load_site(with_defaults({}).cluster))
    folders = target.runs()
    pairs = list(zip(folders, outcomes(folders, Need.RESULTS), strict=True))
    failed = [pair for pair in pairs if pair[1].state in ("failed", "cancelled")]
    folder, result = (failed or [pair for pair in pairs if pair[1].state != "completed"] or pairs)[0]
    diagnosis = diagnose_run(folder, result, site)
    if folder == target:
        return diagnosis
    tally = f"{len(failed)} of {len(pairs)} points failed; " if failed else ""
    return replace(diagnosis, message=f"{tally}in {folder.path.name}, {diagnosis.message}")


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
            "why", f"{run} is no run, log or job id here", "name a run folder, or a file such as slurm-123.out"
        ) from None
