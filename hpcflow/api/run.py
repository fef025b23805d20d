"""Plans and submits a job, or submits a folder that exists."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from hpcflow import interrupts, places, tasks
from hpcflow.api import PathLike
from hpcflow.api.handles import Run, Sweep
from hpcflow.findings import InputError
from hpcflow.lifecycle import submit
from hpcflow.lifecycle.after import After, waiting_for
from hpcflow.lifecycle.prepare import prepare, request_for, tell
from hpcflow.lifecycle.wait import see_through
from hpcflow.planning.job_script import scripts
from hpcflow.planning.plan import Plan
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror
from hpcflow.runs.sweep import SweepFolder
from hpcflow.text_files import read_text

if TYPE_CHECKING:
    from hpcflow.api.dry_run import DryRun


@overload
def run(workload: PathLike, args: Sequence[object] = (), *, dry_run: Literal[True], **options: Any) -> "DryRun": ...
@overload
def run(workload: PathLike, args: Sequence[object] = (), *, dry_run: Literal[False] = False, **options: Any) -> Run: ...
@interrupts.undone_if_cut_short()
def run(
    workload: PathLike,
    args: Sequence[object] = (),
    *,
    out: PathLike | None = None,
    after: Run | PathLike | None = None,
    wait: bool | None = None,
    dry_run: bool = False,
    **options: Any,
) -> "Run | DryRun":
    """Check a job, submit it, and return its `Run`.

    If `workload` is an existing run folder, hpcflow submits that folder without changes.

    Parameters
    ----------
    dry_run
        Submit nothing, and return a `DryRun` with the batch script, the expected start time and the cost.
    """
    earlier = None if after is None else waiting_for(lookup.find(after))
    found = None if tasks.built_in(os.fspath(workload)) else lookup.at(Path(os.path.expanduser(workload)).absolute())
    if found is None:
        request, site = request_for(workload, args, options)
        prepared = prepare([request], site, starts_here=True)
        if dry_run:
            tell(prepared.findings)
            script = scripts(prepared.plans[0], places.scheduler_named(site.scheduler))["job.txt"]
            return _dry_run(prepared.plans[0], script, request.ssh, earlier)
        found = submit.start(prepared, None if out is None else Path(out), after=earlier)
    else:
        folder, ssh = found.as_run("start it with `resume`"), options.pop("ssh", None)
        _refuse_changes(folder, {"args": args, "out": out, **options})
        if dry_run:
            return _dry_run(folder.plan, read_text(folder.job_script, 4), ssh or Mirror(folder.top)["host"], earlier)
        if not submit.start_as_it_is(folder, ssh, earlier):
            return Run(found.path)
    see_through(found, wait)
    return Run(found.path)


def _dry_run(plan: Plan, script: str, ssh: str | None, after: After | None) -> "DryRun":
    from hpcflow.api import dry_run

    return dry_run.of(plan, script, ssh, after)


def _refuse_changes(found: RunFolder | SweepFolder, options: dict[str, Any]) -> None:
    names = [
        "arguments" if name == "args" else f"--{name.replace('_', '-')}" for name, value in options.items() if value
    ]
    if names:
        message = f"{found.shell_path} is an existing run folder, so you cannot give {', '.join(names)}"
        raise InputError("run", message, "use hpcflow resume or hpcflow rerun, or edit its job.txt")


@interrupts.undone_if_cut_short()
def run_a_sweep(
    folder: str, refused: dict[str, Any], after: str | None, ssh: str | None = None, **resources: Any
) -> Sweep | None:
    """The command takes a sweep's folder too, and resumes it. None if this is none."""
    sweep = SweepFolder(Path(folder).absolute())
    if not sweep.exists():
        return None
    from hpcflow.lifecycle.resume import resume

    _refuse_changes(sweep, refused)
    if ssh:
        submit.route(sweep, ssh)
    resume(lookup.find(sweep.path), resources, None if after is None else waiting_for(lookup.find(after)))
    return Sweep(sweep.path)
