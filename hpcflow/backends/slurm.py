"""Hands a run folder to Slurm, through submitit or as `sbatch job.txt`."""

import os
import shlex

from hpcflow.backends.setup import run_setup
from hpcflow.backends.state import JobState
from hpcflow.findings import HpcflowError
from hpcflow.runs.folder import RunFolder
from hpcflow.slurm import commands


def submit(folder: RunFolder, via: str) -> str:
    if not commands.available():
        raise HpcflowError(
            "slurm",
            f"there is no Slurm on this machine, so nothing was submitted. The run folder is {folder.shell_path}",
            f"copy it to {folder.plan.site_title}, and inside it run `bash setup.sh`, then `sbatch job.txt`\n"
            f"       or rehearse it here: hpcflow sandbox --cluster {shlex.quote(folder.plan.site)} -- "
            f"hpcflow run {folder.shell_path} --wait",
        )
    run_setup(folder)
    attempts_before = len(folder.attempts())
    if via == "submitit":
        from hpcflow.backends import via_submitit  # Only this route pays for importing submitit.

        job_id = via_submitit.submit(folder)
    else:
        job_id = commands.submit(folder.job_script)
    folder.record_submission(job_id, attempts_before, via=via)
    return job_id


def state(folder: RunFolder, job_id: str) -> JobState:
    if not commands.available() or not job_id.isdecimal():
        return JobState("unknown")
    try:
        job = commands.job(job_id)
    except commands.ControllerError as failure:
        return JobState("unknown", failure.finding.message)
    if job is None:
        return JobState("ended")
    if not _belongs(job, folder):
        return JobState("unknown")
    if job.ended:
        return JobState("ended", job.state)
    if job.state in ("RUNNING", "COMPLETING"):
        return JobState("running")
    return JobState("pending", job.state if job.reason == "None" else f"{job.state}, {job.reason}")


def cancel(folder: RunFolder, job_id: str) -> None:
    if not commands.available():
        raise HpcflowError("slurm", "there is no Slurm on this machine", f"on the cluster: scancel {job_id}")
    job = commands.job(job_id)
    if job and _belongs(job, folder):
        commands.cancel(job_id)


def _belongs(job: commands.Job, folder: RunFolder) -> bool:
    """On another cluster, or in another sandbox, the same id is another job."""
    return os.path.realpath(folder.path) in map(os.path.realpath, (job.folder, job.script.parent))
