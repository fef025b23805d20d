"""Hands a run folder to Slurm, through submitit or as `sbatch job.txt`."""

import importlib
import os
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpcflow import interrupts
from hpcflow.backends.setup import run_setup
from hpcflow.backends.state import Jobs, JobState
from hpcflow.findings import HpcflowError
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.sweep import SweepFolder
from hpcflow.slurm import commands
from hpcflow.slurm.reasons import in_plain_words


def submit(folder: RunFolder, via: str, after: str | None) -> str:
    with ThreadPoolExecutor(1) as meanwhile:
        if via == "submitit":  # Only this route pays for importing it, and does so while the checks run.
            meanwhile.submit(importlib.import_module, "submitit")
        _prepare(folder, folder.shell_path)
    attempts_before = len(folder.attempts())
    once = waiting_for(after)
    with interrupts.held():  # A job that is not recorded could not be found again.
        if via == "submitit":
            from hpcflow.backends import via_submitit

            job_id = via_submitit.submit(folder, once)
        else:
            job_id = commands.submit(folder.job_script, [f"--{name}={value}" for name, value in once.items()])
        folder.record_submission(job_id, attempts_before, via=via)
    return job_id


def submit_sweep(sweep: SweepFolder, points: Sequence[int]) -> str:
    folders = {index: sweep.point(index) for index in points}
    _prepare(folders[points[0]], sweep.shell_path, "bash point_0/setup.sh", "bash" if sweep.scales else "sbatch")
    attempts_before = {index: len(folder.attempts()) for index, folder in folders.items()}
    with interrupts.held():
        job_id = commands.submit(sweep.job_script, [array(sweep, points)])
        for index, folder in folders.items():
            folder.record_submission(f"{job_id}_{index}", attempts_before[index], via="sbatch")
    return job_id


def waiting_for(after: str | None) -> dict[str, str]:
    """Not part of job.txt, which must still be good when that job is long forgotten."""
    return {"dependency": f"afterok:{after}", "kill-on-invalid-dep": "yes"} if after else {}


def array(sweep: SweepFolder, points: Sequence[int]) -> str:
    return f"--array={','.join(map(str, points))}%{sweep.parallel}"


def _prepare(folder: RunFolder, shell_path: str, setup: str = "bash setup.sh", start: str = "sbatch") -> None:
    if not commands.available():
        cluster = shlex.quote(folder.plan.options.get("cluster", folder.plan.site))
        raise HpcflowError(
            "slurm",
            f"there is no Slurm cluster on this machine, so nothing was submitted. The run folder is {shell_path}",
            f"copy it to {folder.plan.site_title}, and inside it run `{setup}`, then `{start} job.txt`\n"
            f"       or send it from here: hpcflow run {shell_path} --ssh LOGIN_HOST\n"
            f"       or rehearse it here: hpcflow sandbox --cluster {cluster} -- hpcflow run {shell_path} --wait",
        )
    if not folder.plan.options.get("force"):
        commands.trial(folder.job_script)
    run_setup(folder, shell_path)


def states(jobs: Jobs) -> list[JobState]:
    try:
        known = _ask(jobs) if commands.available() else None
    except commands.ControllerError as failure:
        return [JobState("unknown", failure.finding.message)] * len(jobs)
    return [
        JobState("unknown") if known is None else _state(folder, job_id, known.get(job_id)) for folder, job_id in jobs
    ]


def _ask(jobs: Jobs) -> dict[str, commands.Job]:
    return commands.jobs(job_id for _, job_id in jobs)


def _state(folder: RunFolder, job_id: str, job: commands.Job | None) -> JobState:
    return JobState("unknown") if job and not _belongs(job, job_id, folder) else state_of(job)


def state_of(job: commands.Job | None) -> JobState:
    if job is None:
        return JobState("ended")
    if job.ended:
        return JobState("ended", job.state)
    if job.state in ("RUNNING", "COMPLETING"):
        return JobState("running")
    why = in_plain_words(job.reason) if job.state == "PENDING" else f"Slurm has it as {job.state}"
    return JobState("pending", why, job.start)


def cancel(jobs: Jobs) -> None:
    if not commands.available():
        raise HpcflowError("slurm", "there is no Slurm on this machine", f"on the cluster: scancel {jobs[0][1]}")
    known = _ask(jobs)
    for folder, job_id in jobs:
        if (job := known.get(job_id)) and not job.ended and not _belongs(job, job_id, folder):
            message = f"job {job_id} was not cancelled: on this cluster it belongs to {job.folder}"
            raise HpcflowError("slurm", message, "if this folder is a copy, cancel that one; or use its own cluster")
    stop([job_id for folder, job_id in jobs if job_id in known and _belongs(known[job_id], job_id, folder)])


def stop(job_ids: list[str], through: commands.Caller | None = None) -> None:
    """scancel's exit status does not always tell of a refusal, so Slurm is asked again."""
    if not job_ids:
        return
    commands.cancel(job_ids, through)
    after = commands.jobs(job_ids, through)
    if left := [one for one in job_ids if one in after and not after[one].ended and after[one].state != "COMPLETING"]:
        message = f"job {left[0]} was not cancelled: Slurm still has it as {after[left[0]].state}"
        raise HpcflowError("slurm", message, f"if it is yours, see what `scancel -v {left[0]}` says")


def queued_for(folders: Sequence[RunFolder]) -> Jobs:
    """Nothing where Slurm does not answer: job.txt checks again when it starts."""
    try:
        queued = commands.own_waiting_jobs() if commands.available() else {}
    except commands.ControllerError:
        return []
    by_path = {os.path.realpath(folder.path): folder for folder in folders}
    places = {one: _place_of(one, job.script.parent) for one, job in queued.items() if job.script.name == "job.txt"}
    return [(by_path[place], job_id) for job_id, place in places.items() if place in by_path]


def _place_of(job_id: str, home: Path) -> str:
    """The run folder that it was submitted for. A task of an array has a point."""
    index = job_id.partition("_")[2]
    return os.path.realpath(home / f"point_{index}" if index else home)


def _belongs(job: commands.Job, job_id: str, folder: RunFolder) -> bool:
    """On another cluster, or in another sandbox, the same id is another job. Slurm does not learn of a move."""
    places = {_place_of(job_id, home) for home in (job.folder, job.script.parent)}
    if os.path.realpath(folder.path) in places or os.path.realpath(folder.path) == os.path.realpath(job.folder):
        return True
    through_submitit = job.script.parent.name == "submitit"
    if not (through_submitit or job.script.name == "job.txt"):
        return False
    former = RunFolder(Path(_place_of(job_id, job.folder if through_submitit else job.script.parent)))
    try:
        former.plan_file.stat()
    except OSError as failure:
        return isinstance(failure, FileNotFoundError)
    return job_id not in (former.latest()[0], former.submission().get("job_id"))  # Another run has taken its place.
