"""Makes a new folder from an earlier one's code, plans and packages, and submits it."""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpcflow import places
from hpcflow.findings import Finding, InputError, note, warning
from hpcflow.lifecycle import submit
from hpcflow.lifecycle.create import check_path, new_point, write_plan, write_sweep_script
from hpcflow.lifecycle.outcome import fetch
from hpcflow.lifecycle.prepare import tell
from hpcflow.lifecycle.resume import with_resources
from hpcflow.places.returns import Need
from hpcflow.places.submission import Submission
from hpcflow.places.transports.here import installed_versions
from hpcflow.planning.job_script import scripts
from hpcflow.planning.plan import Plan
from hpcflow.runs import lookup, writer
from hpcflow.runs.folder import DEFAULT_PARENT, PLANNED, RunFolder, read_json
from hpcflow.runs.lookup import Found
from hpcflow.runs.mirror import Mirror, mirror_of
from hpcflow.runs.sweep import SweepFolder
from hpcflow.worker.format import folders, manifest, modes

_COMPILED_HERE = ("horovod", "mpi4py")  # They belong to one TensorFlow and one MPI, and are no wheels to install.


def start_anew(found: Found, out: Path | None, resources: dict[str, Any]) -> Found:
    runs, asked = found.members(), [str(found.path), repr(sorted(resources.items()))]
    first, mirror = runs[0], mirror_of(runs[0])
    if left := _cut_off(found, out, asked):
        with submit.turn_at(left):
            if waiting := [run for run, result in fetch(left.members(), Need.STATE).items() if not result.job_id]:
                submit.submit(Submission(left, waiting))
            else:
                logging.getLogger("hpcflow").info("The job was already submitted before the connection was lost.")
        return left
    fetch(runs, Need.RESULTS)
    plans = with_resources(found, runs, resources, "repeated") if resources else [run.plan for run in runs]
    packages, findings = _packages_as_they_were(runs, plans[0].environment_key == first.plan.environment_key)
    plans = [plan.model_copy(update=packages) for plan in plans]
    unchanged = not (resources or packages)  # Then its scripts are copied, with whatever was edited in them.
    if not unchanged:
        findings += _on_edits(first)
    target = (out or DEFAULT_PARENT).expanduser().absolute()
    check_path(plans[0], target)
    with writer.new_folder(target, None if out else plans[0].job_name) as path:
        new = _write(found, path, plans, unchanged)
    tell(findings)
    if mirror and mirror["host"]:
        submit.route(new, f"{mirror['host']}:{os.path.dirname(mirror['folder'])}")
    if places.scheduler_of(new.members()[0]).transport.is_copy:
        Mirror(new.path).update(rerun_of=asked)
    via = "submitit" if first.submission().get("via") == "submitit" and isinstance(new, RunFolder) else "sbatch"
    with submit.turn_at(new):
        # Only sbatch reads an edited job.txt.
        submit.submit(Submission(new, new.members(), "sbatch" if unchanged else via))
    return new


def _cut_off(found: Found, out: Path | None, asked: list[str]) -> Found | None:
    """The folder that this very command has left, whose submission may or may not have got through."""
    if not mirror_of(found.members()[0]):
        return None
    for one in filter(None, [lookup.at(out.expanduser().absolute())] if out else lookup.nearby()):
        mirror = Mirror(one.path)
        # Given no run, the command now takes that folder for the latest.
        same = mirror["rerun_of"] == asked or (one.path == found.path and (mirror["rerun_of"] or [])[1:] == asked[1:])
        if mirror["unreported"] and same:
            return one
    return None


def _write(found: Found, path: Path, plans: list[Plan], unchanged: bool) -> Found:
    runs = found.members()
    top, as_a_point = runs[0].top, isinstance(found, RunFolder) and found.plan.settings is not None
    _copy_project(runs[0], path)
    if unchanged:
        shutil.copytree(top / "runtime", path / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    else:
        writer.write_runtime(path / "runtime")
    if isinstance(found, RunFolder) and not as_a_point:
        _write_run(found, RunFolder(path), plans[0], unchanged)
        return RunFolder(path)
    sweep = type(found)(path) if isinstance(found, SweepFolder) else SweepFolder(path)  # One point is a sweep of one.
    for index, (run, plan) in enumerate(zip(runs, plans, strict=True)):
        _write_run(run, new_point(sweep, index), plan, unchanged)
    if unchanged and not as_a_point:
        shutil.copyfile(found.job_script, sweep.job_script)
    else:
        write_sweep_script(sweep, plans[0], len(plans), found.parallel)
    sweep.record(len(plans), found.parallel)
    return sweep


def _write_run(old: RunFolder, new: RunFolder, plan: Plan, unchanged: bool) -> None:
    if working := folders.recorded(old.path):
        new.record_working_directory(working.resolve())
    if not unchanged:
        write_plan(new, plan)
        return
    for name in PLANNED:
        if (old.path / name).exists():
            shutil.copy(old.path / name, new.path / name)


def _copy_project(run: RunFolder, path: Path) -> None:
    """As it was submitted, without what the job has written or linked into it."""
    top, record = run.top, manifest.read(run.path)
    if run.plan.script:
        code = top / manifest.CODE
        all_there = (one for one in code.rglob("*") if one.is_file() and "__pycache__" not in one.parts)
        names = record["files"] if record else [str(one.relative_to(code)) for one in all_there]
        if missing := [name for name in names if not (code / name).is_file()]:
            raise InputError("run", f"{code / missing[0]} has been deleted", "copy the run folder again")
        there = [name for name in record.get("empty_folders", []) if (code / name).is_dir()]
        modes.copy_all(code, names, path / manifest.CODE, there)
    for name in (manifest.NAME, manifest.DIFF):
        if (top / name).exists():
            shutil.copy(top / name, path / name)
    if (top / manifest.LOCAL_PACKAGES).exists():
        shutil.copytree(top / manifest.LOCAL_PACKAGES, path / manifest.LOCAL_PACKAGES)


def _packages_as_they_were(runs: list[RunFolder], same_stack: bool) -> tuple[dict[str, Any], list[Finding]]:
    """Changes to the plan. There are none if its environment is still there, and still holds the same.

    It is not the `same_stack` if the run has moved between CPUs and GPUs, and then TensorFlow's wheels are others.
    """
    records = (read_json(one.path / manifest.PACKAGES) for run in runs for one in reversed(run.attempts()))
    first, then = runs[0], next(filter(None, records), {})
    plan, versions = first.plan, then.get("versions")
    if plan.environment.sealed:
        return {}, [note("environment", "the job uses the image of the same name, which may have changed")]
    if not versions:
        message = "the old run has no record of its package versions, so the new run uses the environment as it is now"
        return {}, [warning("environment", message)] if first.attempts() else []
    now = None if mirror_of(first) or not same_stack else installed_versions(plan, first.path)
    if now is not None and all(now.get(name) == version for name, version in versions.items()):
        return {}, []
    if not (now or plan.environment.installs):  # pip could not install what conda or the user put there.
        return {}, [warning("environment", f"hpcflow could not check that {plan.environment.called} is still the same")]
    sources = then.get("sources", {})
    pins = [
        f"{name} @ {sources[name]}" if name in sources else f"{name}=={version}"
        for name, version in versions.items()
        if name not in _COMPILED_HERE and not sources.get(name, "").startswith("file:")
        if same_stack or not re.match(r"nvidia-|tensorflow(-[cg]pu)?$", name)
        if not (now and now.get(name) == version and not plan.packages)
    ]
    kept = [line for line in plan.packages if re.match(r"--|\./", line)]  # Indexes, and packages that it carries.
    message = "the environment may have changed, so hpcflow installs the package versions of the old run on top of it"
    return {"packages": (*kept, *pins), "constraints": (), "frozen": True}, [note("environment", message)]


def _on_edits(run: RunFolder) -> Iterator[Finding]:
    as_planned = scripts(run.plan, places.scheduler_named(run.plan.scheduler))["job.txt"]
    if run.job_script.read_bytes() != as_planned.encode():
        message = f"{run.shell_path}/job.txt differs from its plan, and the new job.txt is written from the plan"
        yield warning("run", message, "if you edited the old job.txt, compare the two files")
