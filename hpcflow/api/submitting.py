"""Hands folders that exist to their back end."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcflow import interrupts
from hpcflow.api.cancelling import stop_attended
from hpcflow.api.preparing import log, tell
from hpcflow.backends import backend_of, strays_of
from hpcflow.findings import HpcflowError, InputError
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.options import RESOURCES, Options
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import resolve
from hpcflow.runs import writer
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import mirror_of
from hpcflow.runs.sweep import SweepFolder
from hpcflow.scripts import render
from hpcflow.sites.loader import load_site
from hpcflow.slurm import commands
from hpcflow.text_files import validate
from hpcflow.worker.format import records
from hpcflow.worker.format.folders import recorded


def submit(folder: RunFolder, via: str, after: str | None = None) -> None:
    _record_working_directory([folder])
    attend([folder])
    with _naming_missing_modules(folder):
        job_id = backend_of(folder).submit(folder, via, after)
    via = folder.submission().get("via", via)
    local = folder.plan.scheduler == "local"
    log.info("%s %s", "Started" if local else f"Submitted job {job_id} through {via}:", folder.shell_path)


def submit_points(sweep: SweepFolder, points: Sequence[int]) -> None:
    folders = [sweep.point(index) for index in points]
    _record_working_directory(folders)
    if sweep.scales and folders[0].plan.scheduler == "slurm" and (mirror_of(folders[0]) or commands.available()):
        for index in points:
            submit(sweep.point(index), "sbatch")
        return
    attend(folders)
    with _naming_missing_modules(folders[0]):
        job_id = backend_of(folders[0]).submit_sweep(sweep, points)
    log.info("Submitted %d point%s as job %s: %s", len(points), "s" * (len(points) > 1), job_id, sweep.shell_path)


def attend(folders: list[RunFolder]) -> None:
    """Before the job starts, so that there is no moment at which Ctrl-C would leave it running."""
    if folders[0].plan.attended:
        interrupts.undo_with(lambda: stop_attended(folders))


def send_through(top: Path, destination: str | None) -> None:
    if destination:
        from hpcflow.backends import ssh

        ssh.send_through(top, destination)


def confirm(folder: RunFolder) -> None:
    """The user has been told of the job, so the same command will mean a new one."""
    if mirror := mirror_of(folder):
        mirror.update(unreported=False)


@contextlib.contextmanager
def _naming_missing_modules(folder: RunFolder) -> Iterator[None]:
    """setup.sh loads them before anything else. Listing all that there are is slow, so it waits until that fails."""
    try:
        yield
    except HpcflowError as failure:
        if failure.finding.part != "setup" or mirror_of(folder) or not folder.plan.modules:
            raise
        from hpcflow.discovery import drift
        from hpcflow.sites import modules

        catalogue = modules.catalogue()
        missing = next(drift.missing_modules(folder.plan.modules, catalogue), None) if catalogue.modules else None
        if missing is None:
            raise
        fix = f"{missing.fix}; `hpcflow sites check` lists all that has drifted"
        raise HpcflowError("modules", f"{missing.message}, so nothing was submitted", fix) from None


def _record_working_directory(folders: list[RunFolder]) -> None:
    """A script goes on running where it first did. What is not submitted here keeps no path of this machine."""
    if (
        not folders[0].plan.cloud
        and folders[0].plan.script
        and not mirror_of(folders[0])
        and (folders[0].plan.scheduler == "local" or commands.available())
    ):
        for folder in folders:
            if not recorded(folder.path):
                folder.record_working_directory(Path.cwd())


def check_idle(folders: Sequence[RunFolder]) -> None:
    for folder, result in zip(folders, outcomes(folders), strict=True):
        writer.check_path(folder.plan, folder.path)
        if not result.finished and result.job and (result.job.phase != "unknown" or result.job.detail):
            message = f"{folder.shell_path} is still under way as job {result.job_id}"
            raise InputError("run", message, "wait for it, or cancel it")
    check_no_strays(folders)


def check_no_strays(folders: Sequence[RunFolder]) -> None:
    for folder, job_id in strays_of(folders):
        message = f"{folder.shell_path} is in the queue already, as job {job_id}"
        raise InputError("run", message, "wait for it, or cancel it")


def renew_runtime(folder: RunFolder) -> None:
    if writer.renew_runtime(folder):
        log.info("Its runtime/ is now this hpcflow's. The one before is kept beside it.")
        if mirror := mirror_of(folder):
            mirror.update(renewed=True)


def replan(folders: Sequence[RunFolder], given: dict[str, Any], sweep: SweepFolder | None = None) -> None:
    """Write job.txt anew for other resources. The one before is kept beside it."""
    changes = validate(Options, given, "options").model_dump(exclude_unset=True, exclude_none=True)
    if other := sorted(set(changes) - set(RESOURCES)):
        raise InputError("usage", f"a run cannot be resumed with another {other[0]}", "start a new run")
    if sweep and sweep.scales and (sizes := {"nodes", "workers_per_node", "gpus_per_node"} & set(changes)):
        raise InputError("usage", f"a scaling study cannot be resumed with another {sizes.pop()}", "start a new one")
    first = folders[0].plan
    changes = first.task.resized(changes, first.gpus_per_node, first.workers_per_node)
    plans = []
    for folder in folders:
        old = folder.plan
        options = dict(old.options)
        variables = tuple(options.pop("env", ()))  # They were accepted, and are stored already.
        if {"gpus_per_node", "workers_per_node"} & set(changes):  # One follows from the other.
            options.pop("workers_per_node", None)
            if options.get("gpus_per_node"):
                del options["gpus_per_node"]
        request = Request(
            **options | changes,
            workload=old.workload,
            arguments=old.arguments,
            script=old.script,
            packages=old.packages,
            settings=old.settings,
            inputs=old.inputs,
            function=old.function,
            mounts=old.mounts,
            assumed_tensorflow=old.assumed_tensorflow,
        )
        plans.append(resolve(request.model_copy(update={"env": variables}), load_site(request.cluster)))
    renew_runtime(folders[0])
    for folder, plan in zip(folders, plans, strict=True):
        shutil.copyfile(folder.job_script, folder.path / f"job.before_attempt_{len(folder.attempts()) + 1}.txt")
        # They hold our pins already, which planning has just added again.
        writer.write_plan(folder, plan.model_copy(update={"packages": folder.plan.packages}))
    if sweep:
        with records.replacing(sweep.job_script) as file:
            file.write(render.sweep_script(plans[0], len(sweep.points()), sweep.parallel, sweep.scales).encode())
    tell(plans[0].findings)
