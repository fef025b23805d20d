"""Starts again what has not completed, with its own job.txt or with one for other resources."""

import logging
import shutil
from typing import Any

from hpcflow import places
from hpcflow.findings import InputError, Unanswered
from hpcflow.lifecycle.after import After
from hpcflow.lifecycle.create import renew_runtime, write_plan, write_sweep_script
from hpcflow.lifecycle.outcome import outcome, outcomes
from hpcflow.lifecycle.prepare import site_here, tell
from hpcflow.lifecycle.submit import check_idle, check_no_strays, submit, turn_at
from hpcflow.options import RESOURCES, Options
from hpcflow.places.submission import Submission
from hpcflow.planning.plan import Plan
from hpcflow.planning.resolve import request_of, resolve
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.runs.sweep import SweepFolder
from hpcflow.text_files import validate


def resume(found: Found, resources: dict[str, Any], after: After | None = None) -> None:
    with turn_at(found):
        runs = _left_over(found)
        if resources:
            _replan(found, runs, resources)
        _submit_afresh(found, runs, after)


def go_on_with(folder: RunFolder, plan: Plan) -> None:
    """A pool whose command has been given again."""
    with turn_at(folder):
        check_idle([folder])
        logging.getLogger("hpcflow").info("Continuing %s. To start again, give another --out.", folder.shell_path)
        renew_runtime(folder)
        write_plan(folder, plan)
        _submit_afresh(folder, [folder])


def _submit_afresh(found: Found, runs: list[RunFolder], after: After | None = None) -> None:
    """A RunFolder remembers the plan that it first read."""
    found, runs = type(found)(found.path), [RunFolder(run.path) for run in runs]
    # Points that were resumed with other resources differ from the rest, and an array has one size.
    mixed = found.alike and len({repr(run.plan.directives) for run in found.runs()}) > 1
    groups: dict[str, list[RunFolder]] = {}
    for run in runs:
        groups.setdefault(repr(run.plan.directives) if mixed else "", []).append(run)
    for group in groups.values():
        if mixed and isinstance(found, SweepFolder):
            write_sweep_script(found, group[0].plan, found.point_count, found.parallel)
        submit(Submission(found, group), after)


def _left_over(found: Found) -> list[RunFolder]:
    """A run that is named by itself is started even if its state cannot be learnt here, as a copy's cannot."""
    if isinstance(found, RunFolder):
        check_idle([found])
        if outcome(found).state == "completed" and not found.plan.task.grows:
            message = f"{found.shell_path} has completed, so there is nothing to resume"
            raise InputError("run", message, "start a new run")
        return [found]
    pairs = list(zip(runs := found.runs(), outcomes(runs), strict=True))
    if unheard := next((result.job for _, result in pairs if result.job and result.job.stale), None):
        message = f"{found.shell_path} may still be running, so nothing was started: {unheard.detail}"
        raise Unanswered("run", message, "repeat the command when `hpcflow status` shows its state again")
    again = [run for run, result in pairs if result.finished and result.state != "completed"]
    if not again:
        raise InputError("run", f"no point of {found.shell_path} has failed", "see: hpcflow status")
    check_no_strays(again)
    return again


def with_resources(found: Found, runs: list[RunFolder], resources: dict[str, Any], verb: str) -> list[Plan]:
    """Their plans, made again."""
    changes = validate(Options, resources, "options").model_dump(exclude_unset=True, exclude_none=True)
    if other := sorted(set(changes) - set(RESOURCES)):
        raise InputError("usage", f"a run cannot be {verb} with another {other[0]}", "start a new run")
    if not found.alike and (sizes := {"nodes", "workers_per_node", "gpus_per_node"} & set(changes)):
        raise InputError("usage", f"a scaling study cannot be {verb} with another {sizes.pop()}", "start a new one")
    requests = [request_of(run.plan, changes) for run in runs]
    site = site_here(requests[0].cluster)
    plans = [resolve(request, site, places.scheduler_named(site.scheduler)) for request in requests]
    # They hold our pins already, which planning has just added again.
    return [
        plan.model_copy(update={"packages": run.plan.packages, "frozen": run.plan.frozen})
        for run, plan in zip(runs, plans, strict=True)
    ]


def _replan(found: Found, runs: list[RunFolder], resources: dict[str, Any]) -> None:
    """Write job.txt anew. The one before is kept beside it."""
    plans = with_resources(found, runs, resources, "resumed")
    renew_runtime(runs[0])
    for run, plan in zip(runs, plans, strict=True):
        shutil.copyfile(run.job_script, run.path / f"job.before_attempt_{len(run.attempts()) + 1}.txt")
        write_plan(run, plan)
    if isinstance(found, SweepFolder):
        write_sweep_script(found, plans[0], len(found.members()), found.parallel)
    tell(plans[0].findings)
