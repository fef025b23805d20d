"""Hands folders to their scheduler, so that one command never starts two jobs."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hpcflow import places
from hpcflow.config import with_defaults
from hpcflow.findings import InputError, Unanswered
from hpcflow.lifecycle import workdir
from hpcflow.lifecycle.after import After
from hpcflow.lifecycle.cancel import attend
from hpcflow.lifecycle.create import ONE_RUN, Layout, check_path, create
from hpcflow.lifecycle.outcome import outcome, outcomes
from hpcflow.lifecycle.prepare import Prepared, tell
from hpcflow.places.submission import Submission
from hpcflow.planning import node_disks
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lock import exclusively
from hpcflow.runs.lookup import Found
from hpcflow.runs.mirror import Mirror, mirror_of
from hpcflow.worker.format import folders as names
from hpcflow.worker.format import records

_log = logging.getLogger("hpcflow")


def start(prepared: Prepared, out: Path | None, layout: Layout = ONE_RUN, after: After | None = None) -> Found:
    """In a new folder, unless the very same command has left one whose submission may or may not have got through."""
    if after:
        after.check_same_queue(prepared.plans[0], prepared.request.ssh)
    if found := _cut_off(prepared, out):
        tell(prepared.findings)
    found = found or create(prepared, out, layout)
    _send_through(found, prepared.request.ssh)
    via = layout.via or prepared.request.via or node_disks.usual_route(prepared.plans[0])
    with turn_at(found):
        if runs := _unsubmitted(found.members()):
            submit(Submission(found, runs, via, data_checked=True), after)
    return found


def start_as_it_is(folder: RunFolder, ssh: str | None, after: After | None) -> bool:
    """False if it has nothing left to do."""
    with turn_at(folder):
        repeated = bool(Mirror(folder.path)["unreported"])
        if not repeated:
            check_idle([folder])
            if _has_nothing_left(folder):
                way = "for new inputs, use hpcflow resume" if folder.plan.task.grows else "to repeat, edit job.txt"
                _log.info("%s has completed, so nothing was started: %s.", folder.shell_path, way)
                return False
        if ssh or not folder.latest()[0]:
            route(folder, ssh)
        if not repeated or _unsubmitted([folder]):
            submit(Submission(folder, [folder]), after)
    return True


@contextlib.contextmanager
def turn_at(found: Found) -> Iterator[None]:
    """For looking at a folder and submitting it. Once the user knows of the job, the same command means a new one."""
    first = found.runs()[0]
    with exclusively(first):
        yield
    if (mirror := mirror_of(first)) and mirror["unreported"]:
        mirror.update(unreported=False)


def submit(submission: Submission, after: After | None = None) -> None:
    first = submission.runs[0]
    scheduler, mirror = places.scheduler_of(first), mirror_of(first)
    if after:
        after.check_same_queue(first.plan, mirror["host"] if mirror else None)
        submission = replace(submission, after=after.jobs)
        for run in submission.runs:  # What they write is no edit of the user's.
            records.write_json(run.path / names.AFTER, {"runs": [str(one.path) for one in after.found.members()]})
    workdir.on_submitting(submission.runs)
    attend(submission.runs)
    for part in scheduler.split(submission):
        job_id, count = scheduler.submit(part), len(part.points)
        if count:
            done = f"Submitted {count} point{'s' if count > 1 else ''} as job {job_id}:"
        else:
            via = part.runs[0].submission().get("via")
            done = f"Submitted job {job_id} through {via}:" if via else "Started"
        _log.info("%s %s", done, part.home.shell_path)


def route(found: Found, ssh: str | None) -> None:
    """Through the login host that is given, or else through the one that the user's config has for its site."""
    plan = found.runs()[0].plan
    if places.scheduler_named(plan.scheduler).has_login_node:
        _send_through(found, with_defaults({"cluster": plan.site, "ssh": ssh}).ssh)


def check_idle(folders: Sequence[RunFolder]) -> None:
    for folder, result in zip(folders, outcomes(folders), strict=True):
        check_path(folder.plan, folder.path)
        if not result.finished and result.job and result.job.stale:
            message = f"{folder.shell_path} may still be running, so nothing was started: {result.job.detail}"
            raise Unanswered("run", message, "repeat the command when `hpcflow status` shows its state again")
        if not result.finished and result.job and (result.job.phase != "unknown" or result.job.detail):
            message = f"{folder.shell_path} is still waiting or running as job {result.job_id}"
            raise InputError("run", message, "wait for it, or cancel it")
    check_no_strays(folders)


def check_no_strays(folders: Sequence[RunFolder]) -> None:
    for folder, job_id in places.scheduler_of(folders[0]).strays(folders):
        message = f"{folder.shell_path} is in the queue already, as job {job_id}"
        raise InputError("run", message, "wait for it, or cancel it")


def _send_through(found: Found, destination: str | None) -> None:
    if destination:
        from hpcflow.places.transports import ssh

        ssh.send_through(found.path, destination)


def _has_nothing_left(folder: RunFolder) -> bool:
    """Somebody who edits job.txt, to give it more epochs say, does want it to run."""
    result = outcome(folder)
    if result.state != "completed" or not result.attempt or folder.is_edited_since(result.attempt):
        return False
    return all(row["state"] == "done" for row in folder.plan.task.items(folder.path, over=True) or ())


def _cut_off(prepared: Prepared, out: Path | None) -> Found | None:
    """Only a connection can be cut."""
    if not (prepared.request.ssh or places.scheduler_named(prepared.plans[0].scheduler).transport.is_copy):
        return None
    candidates = [lookup.at(out.expanduser().absolute())] if out else lookup.nearby()
    return next((found for found in candidates if found and _is_unreported(found, prepared)), None)


def _is_unreported(found: Found, prepared: Prepared) -> bool:
    mirror, code = Mirror(found.path), prepared.code
    if not (mirror["unreported"] and (mirror["host"] or "") == (prepared.request.ssh or "").partition(":")[0]):
        return False
    try:
        stored = [folder.plan.model_dump_json() for folder in found.runs()]
    except InputError:  # Somebody else's damaged folder.
        return False
    same_plans = stored == [plan.model_dump_json() for plan in prepared.plans]
    return same_plans and (code is None or code.is_in(found.path / "code"))


def _unsubmitted(folders: list[RunFolder]) -> list[RunFolder]:
    if not mirror_of(folders[0]):
        return folders
    results = outcomes(folders)
    if known := sorted({result.job_id.partition("_")[0] for result in results if result.job_id}):
        _log.info("The run had been submitted as job %s before the connection was lost.", ", ".join(known))
    return [folder for folder, result in zip(folders, results, strict=True) if not result.job_id]
