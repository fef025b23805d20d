"""Plans and submits a job, or submits a folder that exists."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcflow import interrupts, tasks
from hpcflow.api import PathLike
from hpcflow.api.handles import Run, Sweep
from hpcflow.findings import InputError
from hpcflow.lifecycle import submit
from hpcflow.lifecycle.prepare import prepare, request_for
from hpcflow.lifecycle.wait import see_through
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.sweep import SweepFolder


@interrupts.undone_if_cut_short()
def run(
    workload: PathLike,
    args: Sequence[object] = (),
    *,
    out: PathLike | None = None,
    after: Run | PathLike | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Run:
    """Plan, check and submit a workload or script, or submit an existing run folder again.

    Unless `wait` says otherwise, a local run is waited for and a cluster's is not.
    """
    dependency = None if after is None else submit.dependency_on(lookup.find(after))
    found = None if tasks.built_in(os.fspath(workload)) else lookup.at(Path(os.path.expanduser(workload)).absolute())
    if found is None:
        request, site = request_for(workload, args, options)
        prepared = prepare([request], site, starts_here=True)
        found = submit.start(prepared, None if out is None else Path(out), after=dependency)
    elif not _start_existing(found.as_run("start it with `resume`"), dependency, {"args": args, "out": out, **options}):
        return Run(found.path)
    see_through(found, wait)
    return Run(found.path)


def _start_existing(found: RunFolder, after: str | None, options: dict[str, Any]) -> bool:
    ssh = options.pop("ssh", None)
    if changes := [name.replace("_", "-") for name, value in options.items() if value]:
        message = f"{found.shell_path} is planned already, so it takes no {', '.join(changes)}"
        raise InputError("run", message, "use hpcflow resume, or edit its job.txt")
    return submit.start_as_it_is(found, ssh, after)


def run_a_sweep(folder: str, ssh: str | None = None, **resources: Any) -> Sweep | None:
    """The command takes a sweep's folder too, and resumes it. None if this is none."""
    sweep = SweepFolder(Path(folder).absolute())
    if not sweep.exists():
        return None
    if ssh:
        submit.route(sweep, ssh)
    return Sweep(sweep.path).resume(**resources)
