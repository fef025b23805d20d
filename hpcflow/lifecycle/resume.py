"""Starts again what has not completed, with its own job.txt or with one for other resources."""

import logging
import shutil
from typing import Any

from hpcflow import places
from hpcflow.findings import InputError
from hpcflow.lifecycle.create import renew_runtime, write_plan, write_sweep_script
from hpcflow.lifecycle.outcome import outcome, outcomes
from hpcflow.lifecycle.prepare import tell
from hpcflow.lifecycle.submit import check_idle, check_no_strays, submit, turn_at
from hpcflow.options import RESOURCES, Options
from hpcflow.places.submission import Submission
from hpcflow.planning.plan import Plan
from hpcflow.planning.resolve import request_of, resolve
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.runs.sweep import SweepFolder
from hpcflow.sites.loader import load_site
from hpcflow.text_files import validate


def resume(found: Found, resources: dict[str, Any]) -> None:
    with turn_at(found):
        runs = _left_over(found)
        if resources:
            _replan(found, runs, resources)
        _submit_afresh(found, runs)


def go_on_with(folder: RunFolder, plan: Plan) -> None:
    """A pool whose command has been given again."""
    with turn_at(folder):
        check_idle([folder])
        logging.getLogger("hpcflow").info("Going on with %s. To start afresh, give another --out.", folder.shell_path)
        renew_runtime(folder)
        write_plan(folder, plan)
        _submit_afresh(folder, [folder])


def _submit_afresh(found: Found, runs: list[RunFolder]) -> None:
    """A RunFolder remembers the plan that it first read."""
    submit(Submission(type(found)(found.path), [RunFolder(run.path) for run in runs]))


def _left_over(found: Found) -> list[RunFolder]:
    """A run that is named by itself is started even if its state cannot be learnt here, as a copy's cannot."""
    if isinstance(found, RunFolder):
        check_idle([found])
        if outcome(found).state == "completed" and not found.plan.task.grows:
            message = f"{found.shell_path} has completed, so there is nothing to resume"
            raise InputError("run", message, "start a new run")
        return [found]
    pairs = zip(runs := found.runs(), outcomes(runs), strict=True)
    again = [run for run, result in pairs if result.finished and result.state != "completed"]
    if not again:
        raise InputError("run", f"no point of {found.shell_path} has failed", "see: hpcflow status")
    check_no_strays(again)
    return again


def _replan(found: Found, runs: list[RunFolder], resources: dict[str, Any]) -> None:
    """Write job.txt anew. The one before is kept beside it."""
    changes = validate(Options, resources, "options").model_dump(exclude_unset=True, exclude_none=True)
    if other := sorted(set(changes) - set(RESOURCES)):
        raise InputError("usage", f"a run cannot be resumed with another {other[0]}", "start a new run")
    if not found.alike and (sizes := {"nodes", "workers_per_node", "gpus_per_node"} & set(changes)):
        raise InputError("usage", f"a scaling study cannot be resumed with another {sizes.pop()}", "start a new one")
    requests = [request_of(run.plan, changes) for run in runs]
    site = load_site(requests[0].cluster)
    plans = [resolve(request, site, places.scheduler_named(site.scheduler)) for request in requests]
    renew_runtime(runs[0])
    for run, plan in zip(runs, plans, strict=True):
        shutil.copyfile(run.job_script, run.path / f"job.before_attempt_{len(run.attempts()) + 1}.txt")
        # They hold our pins already, which planning has just added again.
        write_plan(run, plan.model_copy(update={"packages": run.plan.packages}))
    if isinstance(found, SweepFolder):
        write_sweep_script(found, plans[0], len(found.members()), found.parallel)
    tell(plans[0].findings)
