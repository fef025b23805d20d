"""render and run."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hpcflow import interrupts, tasks
from hpcflow.api.handles import Run, Sweep
from hpcflow.api.preparing import PathLike, Prepared, log, prepare, tell
from hpcflow.api.submitting import check_idle, confirm, send_through, submit
from hpcflow.config import with_defaults
from hpcflow.findings import InputError
from hpcflow.lifecycle.outcome import outcome, outcomes
from hpcflow.runs import lookup, writer
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lock import exclusively
from hpcflow.runs.mirror import Mirror, mirror_of
from hpcflow.runs.sweep import SweepFolder

Handle = TypeVar("Handle", Run, Sweep)


def render(workload: PathLike, args: Sequence[object] = (), *, out: PathLike | None = None, **options: Any) -> Run:
    """Write a run folder and do no more. `options` are the command's flags, with underscores."""
    prepared = prepare(os.fspath(workload), args, options, starts_here=False)
    folder = writer.create(prepared.plans[0], None if out is None else Path(out), prepared.code)
    tell(prepared.findings)
    here = Path.cwd()
    if (
        not folder.plan.cloud
        and prepared.code
        and folder.path.is_relative_to(here)
        and prepared.code.root.is_relative_to(here)
    ):
        folder.record_working_directory(here, prepared.code.files[0].relative_to(here))
    return Run(folder.path)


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
    workload, dependency = os.fspath(workload), _job_to_wait_for(after)
    existing = None if tasks.built_in(workload) else lookup.at(Path(os.path.expanduser(workload)).absolute())
    if isinstance(existing, SweepFolder):
        raise InputError("run", f"{existing.shell_path} is a sweep", "start it with `resume`")
    if not existing:
        return start(prepare(workload, args, options, starts_here=True), out, dependency, wait)
    named = options.pop("ssh", None)
    if changes := [name.replace("_", "-") for name, value in {"args": args, "out": out, **options}.items() if value]:
        message = f"{existing.shell_path} is planned already, so it takes no {', '.join(changes)}"
        raise InputError("run", message, "use hpcflow resume, or edit its job.txt")
    with exclusively(existing):
        repeated = bool(Mirror(existing.path)["unreported"])
        if not repeated:
            check_idle([existing])
            if _has_nothing_left(existing):
                way = "for new inputs, use hpcflow resume" if existing.plan.inputs else "to go on, edit its job.txt"
                log.info("%s has completed, so nothing was started; %s.", existing.shell_path, way)
                return Run(existing.path)
        if existing.plan.scheduler == "slurm" and (named or not existing.latest()[0]):
            send_through(existing.path, with_defaults({"cluster": existing.plan.site, "ssh": named}).ssh)
        if not repeated or unsubmitted([existing]):
            submit(existing, "sbatch", dependency)
    confirm(existing)
    return waited(Run(existing.path), existing, wait)


def _has_nothing_left(folder: RunFolder) -> bool:
    """Somebody who edits job.txt, to give it more epochs say, does want it to run."""
    result = outcome(folder)
    if result.state != "completed" or not result.attempt or folder.is_edited_since(result.attempt):
        return False
    return not folder.plan.inputs or set(Run(folder.path).status()["items"]) <= {"done"}


def start(prepared: Prepared, out: PathLike | None, dependency: str | None, wait: bool | None) -> Run:
    made = folder_for(prepared, out, lambda path: writer.create(prepared.plans[0], path, prepared.code))
    folder = RunFolder(made, data_checked=True)
    with exclusively(folder):
        if unsubmitted([folder]):
            submit(folder, folder.plan.options.get("via", "submitit"), dependency)
    confirm(folder)
    return waited(Run(folder.path), folder, wait)


def folder_for(prepared: Prepared, out: PathLike | None, create: Callable[[Path | None], lookup.Found]) -> Path:
    """A new one, unless the very same command has left one whose submission may or may not have got through."""
    target = None if out is None else Path(out).expanduser().absolute()
    elsewhere = prepared.ssh or prepared.plans[0].cloud
    candidates = [] if not elsewhere else filter(None, [lookup.at(target)]) if target else lookup.nearby()
    earlier = next((found for found in candidates if _was_cut_off(found, prepared)), None)
    path = (earlier or create(target)).path
    tell(prepared.findings)
    send_through(path, prepared.ssh)
    return path


def _was_cut_off(found: lookup.Found, prepared: Prepared) -> bool:
    mirror, code = Mirror(found.path), prepared.code
    if not (mirror["unreported"] and (mirror["host"] or "") == (prepared.ssh or "").partition(":")[0]):
        return False
    try:
        stored = [folder.plan.model_dump_json() for folder in lookup.runs_in(found)]
    except InputError:  # Somebody else's damaged folder.
        return False
    same_plans = stored == [plan.model_dump_json() for plan in prepared.plans]
    return same_plans and (code is None or code.is_in(found.path / "code"))


def unsubmitted(folders: list[RunFolder]) -> list[int]:
    if not mirror_of(folders[0]):
        return list(range(len(folders)))
    results = outcomes(folders)
    if known := sorted({result.job_id.partition("_")[0] for result in results if result.job_id}):
        log.info("It had been submitted as job %s before the connection was cut.", ", ".join(known))
    return [index for index, result in enumerate(results) if not result.job_id]


def _job_to_wait_for(after: Run | PathLike | None) -> str | None:
    if after is None:
        return None
    other = lookup.find(after)
    if isinstance(other, SweepFolder):
        raise InputError("usage", f"--after {other.shell_path} is a sweep", "name one run")
    result = outcome(other)
    if result.finished and result.state != "completed":
        message = f"--after {other.shell_path}: that run is {result.state.replace('_', ' ')}, so this would never start"
        raise InputError("usage", message, f"start it first: hpcflow resume {other.shell_path}")
    if not result.finished and other.plan.scheduler == "local":
        raise InputError(
            "usage", f"--after {other.shell_path}: a local run has no queue to wait in", "wait for it first"
        )
    return None if result.finished else result.job_id


def waited(started: Handle, folder: RunFolder, wait: bool | None) -> Handle:
    if folder.plan.attended if wait is None else wait:
        started.wait()
    return started
