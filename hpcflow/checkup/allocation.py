"""The doctor's job. Trials take turns in it, and another is submitted only where they need other resources."""

import logging
import os
import shlex
import time
from collections.abc import Callable

from hpcflow import interrupts
from hpcflow.bash.templates import piece
from hpcflow.checkup.login import Login, options
from hpcflow.checkup.search import Failure, OutOfReach
from hpcflow.findings import HpcflowError, warning
from hpcflow.planning.plan import Plan
from hpcflow.slurm import commands
from hpcflow.slurm.reasons import in_plain_words
from hpcflow.worker.format import records

MOST_JOBS = 4
QUEUE_MINUTES = 120
_log = logging.getLogger("hpcflow")
_NEEDED_SECONDS = 6 * 60  # A trial does not begin in a job that is about to be warned.
_NEVER_STARTS = ("PartitionConfig", "PartitionDown", "PartitionInactive", "PartitionNodeLimit", "PartitionTimeLimit")
_NEVER_STARTS_EITHER = ("InvalidAccount", "InvalidQOS", "BadConstraints", "JobHeldAdmin", "AccountNotAllowed")


class NotStarted(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Allocation:
    def __init__(self, login: Login) -> None:
        self._login, self._name = login, f"hpcflow-doctor-{os.urandom(3).hex()}"
        self._asked: dict[str, str] = {}
        self._ask: commands.Caller = login.call
        self._started_at = self._seconds = self._asked_at = 0.0
        self._submitting = self._shortened = False
        self.job_id: str | None = None
        self.jobs: list[str] = []

    def hold(self, plan: Plan) -> str:
        """Returns the id of a running job with that plan's resources."""
        asked = plan.directives | {"job-name": self._name}
        same = {**asked, "signal": ""} == {**self._asked, "signal": ""}
        left = self._seconds - (time.monotonic() - self._started_at)
        if not (self.job_id and same and left > min(_NEEDED_SECONDS, self._seconds / 2) and self._job()):
            self.release()
            self._submit(asked)
            self._wait_for_start()
            self._started_at, self._seconds = time.monotonic(), 60.0 * (plan.time_limit_minutes or 0)
        return str(self.job_id)

    def _submit(self, asked: dict[str, str]) -> None:
        if len(self.jobs) >= MOST_JOBS:
            raise OutOfReach(f"the doctor has already submitted its limit of {MOST_JOBS} jobs")
        (self._login.folder / "serve.sh").write_text(piece("doctor/serve.sh") + "\n")
        self._login.send("serve.sh")
        self._submitting, self._asked, self._shortened = True, asked, False
        with interrupts.held():
            result = self._login.sbatch(asked, "--parsable", "serve.sh")
        try:
            self.job_id, cluster = commands.submitted(result)
        except HpcflowError as refusal:
            raise NotStarted(Failure(refusal.finding.message, None, self._command, result.stderr, "job")) from None
        self._ask = commands.on_cluster(cluster, self._login.call)
        self.jobs.append(self.job_id)

    @property
    def _command(self) -> str:
        return shlex.join(["sbatch", *options(self._asked), "--wrap=true"])

    def _job(self) -> commands.Job | None:
        """None once it has ended."""
        job = commands.jobs([str(self.job_id)], self._ask).get(str(self.job_id))
        self._asked_at = time.monotonic()
        return job if job and not job.ended and job.state != "COMPLETING" else None

    def _wait_for_start(self) -> None:
        began, told = time.monotonic(), None
        while (job := self._job()) and not self._serves():
            waited = time.monotonic() - began
            if job.reason in _NEVER_STARTS + _NEVER_STARTS_EITHER:
                message = f"job {self.job_id} will not start: {in_plain_words(job.reason)}"
                raise NotStarted(Failure(message, None, self._command, f"Reason={job.reason}", "job"))
            if waited > 60 * QUEUE_MINUTES:
                raise OutOfReach(f"job {self.job_id} had not started after {QUEUE_MINUTES} minutes")
            if job.state == "PENDING" and job.reason not in (told, "None"):
                told = job.reason
                _log.info("  job %s is waiting: %s", self.job_id, in_plain_words(job.reason))
            time.sleep(min(20, max(self._login.pause_seconds, waited / 5)))
        if not job:
            log = self._login.inside(f"tail slurm-{self.job_id}.out")
            message, fix = f"job {self.job_id} ended immediately after it started", None
            if log.returncode:
                message += f", and left no log. The compute nodes may not be able to see {self._login.there}"
                fix = "run the doctor in a folder that the compute nodes share, such as your home or scratch"
            raise NotStarted(Failure(message, fix, self._command, log.stdout, "job"))

    def _serves(self) -> bool:
        return f"started-{self.job_id}" in self._login.inside("ls").stdout.split()

    def run(self, trial: str, has_to_stop: Callable[[], bool]) -> None:
        """Returns when the trial has ended. `has_to_stop` is asked all the while."""
        self._login.inside(f"touch {trial}/for-{self.job_id}")
        told = False
        while "done" not in os.listdir(self._login.folder / trial):
            time.sleep(self._login.pause_seconds)
            self._login.fetch(trial)
            if not told and has_to_stop():
                told = True
                self._login.inside(f"touch {trial}/give-up")
            if time.monotonic() - self._asked_at > 10 and not self._job():
                self._login.fetch(trial)
                said = records.last_lines(self._login.folder / trial / f"slurm-{self.job_id}.out", 1)
                raise OutOfReach(f"job {self.job_id} ended in the middle of a trial. {said}".strip())

    def warn(self, plan: Plan) -> bool:
        """Has the job warned of its time limit. True if Slurm's own timer will do it, as the limit is brought near."""
        signal, ahead = plan.directives["signal"].split("@")
        if self._asked["signal"] == plan.directives["signal"] and not self._shortened and int(ahead) >= 120:
            minutes = int(time.monotonic() - self._started_at + int(ahead)) // 60
            self._shortened = not self._ask(
                ["scontrol", "update", f"JobId={self.job_id}", f"TimeLimit={minutes}"]
            ).returncode
            if self._shortened:
                self._seconds = 60.0 * minutes
                return True
        self._ask(["scancel", "--signal=USR2", *["--batch"] * signal.startswith("B:"), str(self.job_id)])
        return False

    @interrupts.held()
    def release(self) -> None:
        """By its name, which also finds a job whose id never reached us."""
        if self._submitting:
            try:
                commands.cancel([f"--name={self._name}"], self._ask)
            except HpcflowError as failure:
                _log.warning(
                    "%s", warning("slurm", failure.finding.message, f"on the cluster, run: scancel --name={self._name}")
                )
        self.job_id, self._submitting = None, False
