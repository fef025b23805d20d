"""Slurm on this machine. A run goes through submitit or as `sbatch job.txt`, and a sweep as a job array."""

import importlib
import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import cast

from hpcflow import kinds
from hpcflow.bash import quoting
from hpcflow.findings import HpcflowError, InputError
from hpcflow.places.scheduler import Scheduler
from hpcflow.places.schedulers.slurm_terms import SlurmTerms
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transports.here import in_the_foreground
from hpcflow.planning.plan import Plan
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import mirror_of
from hpcflow.slurm import accounting, commands
from hpcflow.slurm.reasons import in_plain_words

_ONLY_OF_A_BATCH = "signal|(no-)?requeue|output|open-mode|mail-.*|ntasks-per-node|begin|hold|dependency"
_OVER_SSH = "hpcflow.places.schedulers.slurm_over_ssh:SlurmOverSsh"


class Slurm(SlurmTerms, Scheduler):
    has_login_node = True

    def reaching(self, folder: RunFolder) -> Scheduler:
        return cast(Scheduler, kinds.load(_OVER_SSH)) if mirror_of(folder) else self

    def is_here(self) -> bool:
        return commands.available()

    def can_submit(self) -> bool:
        return commands.available()

    def check_path(self, path: Path) -> None:
        if re.search(r"[%\\]", os.path.realpath(path)):
            message = f"Slurm could not write its log in {path}, because it gives % and \\ a special meaning"
            raise InputError("run", message, "choose an --out without these characters")

    def advice(self, folder: RunFolder) -> str:
        return (
            f"In this folder on {folder.plan.site_title}'s login node, run `bash setup.sh` once, then `sbatch job.txt`."
        )

    def dependency(self, folder: RunFolder, job_id: str) -> str:
        return job_id

    def split(self, submission: Submission) -> list[Submission]:
        """The tasks of an array all have one size."""
        if submission.home.alike or not self.can_submit():
            return [submission]
        return [replace(submission, home=run, runs=[run]) for run in submission.runs]

    def submit(self, submission: Submission) -> str:
        first, via = submission.runs[0], submission.via
        if not self.can_submit():
            raise _no_cluster(submission)
        with ThreadPoolExecutor(1) as meanwhile:
            if via == "submitit":  # Only this route pays for importing it, and does so while the checks run.
                meanwhile.submit(importlib.import_module, "submitit")
            if not first.plan.options.get("force"):
                commands.trial(first.job_script)
            self.transport.push(submission)

        def start() -> commands.Submitted:
            if via == "submitit":
                from hpcflow.places.schedulers import via_submitit

                return via_submitit.submit(first, self.shell(first.plan), _passing(submission))
            return commands.submit(submission.home.job_script, sbatch_options(submission))

        return submission.recorded(start, numbered=True, via=via)

    def states(self, jobs: Jobs) -> list[JobState]:
        try:
            known = ask(jobs) if commands.available() else None
        except commands.ControllerError as failure:
            return [JobState("unknown", failure.finding.message)] * len(jobs)
        if known is None:
            return [JobState("unknown")] * len(jobs)
        return [_state(folder, job_id, job) for (folder, job_id), job in zip(jobs, known, strict=True)]

    def cancel(self, jobs: Jobs) -> None:
        if not commands.available():
            raise HpcflowError("slurm", "there is no Slurm on this machine", f"on the cluster: scancel {jobs[0][1]}")
        ours = []
        for (folder, job_id), job in zip(jobs, ask(jobs), strict=True):
            if job and _belongs(job, job_id, folder):
                ours.append((folder, job_id))
            elif job and not job.ended:
                message = f"job {job_id} was not cancelled: on this cluster it belongs to {job.folder}"
                fix = "if this folder is a copy, cancel the original run; otherwise cancel on the run's own cluster"
                raise HpcflowError("slurm", message, fix)
        stop(ours)

    def strays(self, folders: Sequence[RunFolder]) -> Jobs:
        """Nothing where Slurm does not answer: job.txt checks again when it starts."""
        try:
            queued = commands.own_waiting_jobs() if commands.available() else {}
        except commands.ControllerError:
            return []
        by_path = {os.path.realpath(folder.path): folder for folder in folders}
        ours = {job_id: job for job_id, job in queued.items() if job.script.name == "job.txt"}
        places = {job_id: _place_of(job_id, job.script.parent) for job_id, job in ours.items()}
        return [(by_path[place], job_id) for job_id, place in places.items() if place in by_path]

    def likely_start(self, script: str, ssh: str | None) -> tuple[str | None, str]:
        if ssh:
            from hpcflow.places.transports import connection

            connection.remember(host := ssh.partition(":")[0])
            asking = f"unset ${{!SBATCH_@}} SLURM_TIME_FORMAT\nprintf %s {quoting.word(script)} | sbatch --test-only"
            result = connection.Connection(host).script(asking)
        elif commands.available():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "job.txt").write_text(script, encoding="utf-8")
                result = commands.tried(Path(folder, "job.txt"))
        else:
            return None, "unknown, since there is no Slurm on this machine to ask"
        commands.judge_trial(result)
        if start := re.search(r"to start at (\S+)", result.stderr):
            return start[1], f"{start[1]}, by Slurm's estimate"
        return None, f"unknown; Slurm says: {' '.join(result.stderr.split())}"

    def own_folders(self) -> list[Path]:
        jobs = commands.own_jobs().values() if commands.available() else []
        return [path for job in jobs for path in (job.folder, job.script.parent)]

    def check_interactive(self, plan: Plan, through_ssh: bool) -> None:
        if not (through_ssh or commands.available()):
            fix = "use its login node, or add --ssh LOGIN_HOST"
            raise HpcflowError(
                "slurm", f"there is no Slurm on this machine, so hpcflow cannot get a node of {plan.site_title}", fix
            )

    def interact(self, folder: RunFolder, on_a_terminal: bool) -> int:
        self.transport.push(Submission(folder, [folder]))
        cleared = commands.sbatch_command(folder.plan.directives)[:-1]
        return in_the_foreground([*cleared, *srun_for(folder.plan, on_a_terminal), "bash", str(folder.job_script)])

    def log_name(self, job_id: str) -> str:
        return f"slurm-{job_id}.out"

    def last_word(self, folder: RunFolder, job_id: str) -> str | None:
        return accounting.last_state(job_id, folder.path, cluster_of(folder, job_id))

    def accounts(self, folders: Sequence[RunFolder]) -> dict[str, list[accounting.Allocation]]:
        jobs = [(folder, str(attempt.job_id)) for folder in folders for attempt in folder.attempts()]
        found: dict[str, list[accounting.Allocation]] = {}
        for cluster, job_ids in _by_cluster(jobs).items():
            for job_id, held in accounting.allocations(job_ids, cluster).items():
                found.setdefault(job_id, []).extend(held)
        return found


def srun_for(plan: Plan, on_a_terminal: bool) -> list[str]:
    """One task, with all that the job's workers would have of one node."""
    asked = {name: value for name, value in plan.directives.items() if not re.fullmatch(_ONLY_OF_A_BATCH, name)}
    cpus = int(plan.directives["cpus-per-task"]) * plan.workers_per_node
    asked |= {"job-name": "shell", "ntasks": "1", "cpus-per-task": str(cpus), "mpi": "none", "export": "ALL"}
    options = [f"--{name}={value}" if value else f"--{name}" for name, value in asked.items()]
    return ["srun", *options, *(["--pty"] if on_a_terminal else [])]


def sbatch_options(submission: Submission) -> list[str]:
    return [f"--{name}={value}" for name, value in _passing(submission).items()]


def _passing(submission: Submission) -> dict[str, str]:
    """What holds for this once. It is not part of job.txt, which must still be good when that is long forgotten."""
    options: dict[str, str] = {}
    if submission.after:
        options |= {"dependency": f"afterok:{submission.after}", "kill-on-invalid-dep": "yes"}
    if submission.points:
        options["array"] = f"{','.join(map(str, submission.points))}%{submission.home.parallel}"
    return options


def _no_cluster(submission: Submission) -> HpcflowError:
    home, first = submission.home, submission.runs[0]
    cluster, name = shlex.quote(first.plan.options.get("cluster", first.plan.site)), home.shell_path
    setup, start = first.setup_script.relative_to(home.path), "sbatch" if home.alike else "bash"
    return HpcflowError(
        "slurm",
        f"there is no Slurm cluster on this machine, so nothing was submitted. The run folder is {name}",
        f"copy it to {first.plan.site_title}, and inside it run `bash {setup}`, then `{start} job.txt`\n"
        f"       or send it from here: hpcflow run {name} --ssh LOGIN_HOST\n"
        f"       or rehearse it here: hpcflow sandbox --cluster {cluster} -- hpcflow run {name} --wait",
    )


def cluster_of(folder: RunFolder, job_id: str) -> str | None:
    """As `commands.on_cluster` takes it. Of a job that was submitted by hand, only its script can tell."""
    submission, named = folder.submission(), folder.plan.directives.get("clusters")
    if submission.get("job_id") == job_id:
        return str(submission.get("cluster") or named or "")
    return named


def _by_cluster(jobs: Jobs) -> dict[str | None, list[str]]:
    groups: dict[str | None, list[str]] = {}
    for folder, job_id in jobs:
        groups.setdefault(cluster_of(folder, job_id), []).append(job_id)
    if "SLURM_CLUSTERS" not in os.environ and None in groups and "" in groups:  # Then both mean this machine's.
        groups[None] += groups.pop("")
    return groups


def ask(jobs: Jobs, through: commands.Caller | None = None) -> list[commands.Job | None]:
    """With one question to each cluster. Two of them can each have a job of the same id."""
    known = {name: commands.jobs(ids, commands.on_cluster(name, through)) for name, ids in _by_cluster(jobs).items()}
    return [known.get(cluster_of(folder, job_id), known.get(None, {})).get(job_id) for folder, job_id in jobs]


def _state(folder: RunFolder, job_id: str, job: commands.Job | None) -> JobState:
    return JobState("unknown") if job and not _belongs(job, job_id, folder) else state_of(job)


def state_of(job: commands.Job | None) -> JobState:
    if job is None:
        return JobState("ended")
    if job.ended:
        return JobState("ended", job.state)
    if job.state in ("RUNNING", "COMPLETING"):
        return JobState("running")
    why = in_plain_words(job.reason) if job.state == "PENDING" else f"Slurm reports the state {job.state}"
    return JobState("pending", why, job.start)


def stop(jobs: Jobs, through: commands.Caller | None = None) -> None:
    for cluster, job_ids in _by_cluster(jobs).items():
        _stop(job_ids, commands.on_cluster(cluster, through))


def _stop(job_ids: list[str], through: commands.Caller) -> None:
    """scancel's exit status does not always tell of a refusal, so Slurm is asked again."""
    commands.cancel(job_ids, through)
    after = commands.jobs(job_ids, through)
    if left := [one for one in job_ids if one in after and not after[one].ended and after[one].state != "COMPLETING"]:
        message = f"job {left[0]} was not cancelled: Slurm still reports the state {after[left[0]].state}"
        raise HpcflowError("slurm", message, f"if it is yours, see what `scancel -v {left[0]}` says")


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
