"""Slurm, asked on a login host that ssh reaches."""

import hashlib
import logging
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from hpcflow.bash import quoting
from hpcflow.bash.templates import piece
from hpcflow.findings import HpcflowError, InputError, Unanswered, warning
from hpcflow.places.returns import Need
from hpcflow.places.schedulers import slurm
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transports.connection import Connection, Said, in_a_login_shell
from hpcflow.places.transports.here import check_passed_variables, in_the_foreground, setup_failed
from hpcflow.places.transports.reply import Unreachable, last_words
from hpcflow.places.transports.ssh import Ssh, login_for
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror
from hpcflow.slurm import commands

# If the connection is cut, the build goes on, and the next try waits for it.
_BUILDING = "set -o pipefail\nbash setup.sh 2>&1 | { cat >&2 || cat > /dev/null; }"
# How Slurm's commands say that their request may have reached the controller, and no reply came.
_LOST = "timed out|Zero Bytes|(send|receive|shutdown) failure|Unexpected (message|missing)|Connection reset"
_UNHEARD = f"(?i){_LOST}|Unable to contact"
_IN_DOUBT = 95  # an exit status
_CLAIMS = f"in_doubt={_IN_DOUBT}\n{piece('ssh/claims.sh')}\n"


def _exports(folder: RunFolder) -> str:
    """They go on ssh's standard input, so that they are on no command line and in no file."""
    return "".join(f"export {name}={quoting.word(os.environ[name])}\n" for name in folder.plan.passed_on)


class SlurmOverSsh(slurm.Slurm):
    transport: Ssh = Ssh()
    longest_pause_seconds = 15  # Asking is also what fetches its files.

    def is_here(self) -> bool:
        return False

    def can_submit(self) -> bool:
        return True

    def strays(self, folders: Sequence[RunFolder]) -> Jobs:
        """Those whose submission got through though its reply did not. Raises Unanswered while that is open."""
        before = [folder.latest()[0] for folder in folders]
        self._settle(folders)
        now = [(folder, folder.latest()[0]) for folder in folders]
        return [(folder, job_id) for (folder, job_id), old in zip(now, before, strict=True) if job_id and job_id != old]

    def _settle(self, folders: Sequence[RunFolder]) -> None:
        if Mirror(folders[0].top)["reply_awaited"]:  # Then the job is known only there.
            _, login, there = login_for(folders[0])
            _check_settled(login.script(f"{_CLAIMS}settle_all", run=there))
            self.transport.fetch(dict.fromkeys(folders, JobState("unknown")), Need.STATE, last=False)

    def submit(self, submission: Submission) -> str:
        first = submission.runs[0]
        check_passed_variables(first.plan)
        self._confirm_ends(submission.runs)
        self.transport.push(submission)
        mirror, login, there = login_for(first)

        def below(path: Path) -> str:
            return str(path.relative_to(mirror.path))

        exports, enter = _exports(first), f"cd {shlex.quote(below(first.path))} || exit 1\n"
        if not first.plan.options.get("force"):
            trial = login.script(f"{enter}unset ${{!SBATCH_@}}\nsbatch --test-only job.txt", run=there)
            commands.judge_trial(_heard(trial))
        if login.script(exports + enter + _BUILDING, shown=True, patient=True, run=there).returncode:
            raise setup_failed(RunFolder(mirror.path).shell_path)

        before = {run: len(run.attempts()) for run in submission.runs}
        earlier = repr([(below(run.path), run.latest()[0]) for run in submission.runs])
        script = piece(
            "ssh/submit.sh.j2",
            home=[below(submission.home.path), first.plan.directives.get("clusters", "")],
            claim=hashlib.sha256(earlier.encode()).hexdigest()[:16],
            command=["sbatch", "--parsable", *slurm.sbatch_options(submission), "job.txt"],
            runs=[
                word for run, end in submission.suffixes.items() for word in (below(run.path), str(before[run]), end)
            ],
            lost=_LOST,
        )
        was_awaited = bool(mirror["reply_awaited"])
        mirror.update(reply_awaited=True)
        try:
            result = _check_settled(login.script(exports + _CLAIMS + script, run=there))
        except Unanswered as failure:
            message = f"{failure.finding.message}; Slurm may still have received the job"
            fix = f"{failure.finding.fix}. That never starts a second job, and `hpcflow status` finds the first one"
            raise Unreachable(message, fix, failure.refused) from None
        job_id, _, cluster = result.stdout.strip().partition(";")
        if result.returncode or not job_id.isdecimal():
            mirror.update(reply_awaited=was_awaited)
            raise commands.refusal(_heard(result).stderr)
        for run, suffix in submission.suffixes.items():
            run.record_submission(job_id + suffix, before[run], via="ssh", **({"cluster": cluster} if cluster else {}))
        mirror.update(reply_awaited=False)
        return job_id

    def _confirm_ends(self, runs: list[RunFolder]) -> None:
        """An ending that the first release recorded, and that could not be checked a moment ago, may be false."""
        confirmed = Mirror(runs[0].top)["has"] or {}
        latest = [(run, job_id) for run in runs if (job_id := run.latest()[0]) and job_id not in confirmed]
        jobs = [(run, job_id) for run, job_id in latest if self.transport.doubts(run)]
        for (run, job_id), state in zip(jobs, self.states(jobs) if jobs else [], strict=True):
            if state.phase != "ended":
                message = f"{run.shell_path} is still waiting or running as job {job_id}"
                raise InputError("run", message, "wait for it, or cancel it")

    def interact(self, folder: RunFolder, on_a_terminal: bool) -> int:
        if passed := folder.plan.passed_on:
            message = f"over ssh, hpcflow cannot pass {passed[0]} to a shell without storing its value"
            raise InputError("shell", message, "open the shell on the login node, with that variable exported")
        self.transport.push(Submission(folder, [folder]))
        _, login, there = login_for(folder)
        try:
            starting = piece("ssh/shell.sh.j2", srun=slurm.srun_for(folder.plan, on_a_terminal), folder=there)
            writing = f"srun --version > /dev/null && echo {quoting.word(in_a_login_shell(starting))} > start.sh"
            if login.script(f"{writing} || exit\n{_BUILDING}", shown=True, patient=True, run=there).returncode:
                raise HpcflowError("setup", "the environment was not built, so no shell was opened")
            status = in_the_foreground(login.interactive(f"{there}/start.sh", on_a_terminal))
        finally:
            recorded = _clear_away(login, there)
        if recorded is None and status == 0:  # ssh gives the status of whatever ran there, which may be a notice.
            message = f"{login.host} did not confirm that the shell or its command ran"
            raise Unanswered(
                "ssh", message, f"repeat the command when `ssh {login.host} hostname` prints the host's name"
            )
        return status if recorded is None else recorded

    def states(self, jobs: Jobs) -> list[JobState]:
        """The transport asks about one run or sweep at a time."""
        folders = [folder for folder, _ in jobs]
        if not Mirror(folders[0].top)["uploaded"]:
            return [JobState("unknown")] * len(jobs)
        self._settle(folders)
        _, login, there = login_for(folders[0])
        latest = [(folder, folder.latest()[0] or "") for folder in folders]
        return [
            slurm.state_of(job if job and _belongs(job, there) else None) if job_id else JobState("unknown")
            for (_, job_id), job in zip(latest, slurm.ask(latest, _asking(login)), strict=True)
        ]

    def cancel(self, jobs: Jobs) -> None:
        _, login, there = login_for(jobs[0][0])
        pairs = zip(jobs, slurm.ask(jobs, _asking(login)), strict=True)
        ours = {one: job for one, job in pairs if job and _belongs(job, there)}
        slurm.stop([one for one, job in ours.items() if not job.ended], _asking(login))
        for (folder, job_id), job in ours.items():
            if job.ended and job.state != "CANCELLED" and folder.submission().get("cancelled") == job_id:
                folder.record_cancellation(None)  # It had ended by itself while the host could not be asked.


def _asking(login: Connection) -> commands.Caller:
    """A job that squeue does not list has ended. So a complaint or a notice must not pass for an empty list."""

    def call(command: list[str]) -> Said:
        result = login.call(command)
        if command[0] != "squeue" or result.returncode:
            return result
        notice = "" if "\x1f" in result.stdout else re.sub(r"(?m)^CLUSTER: .*", "", result.stdout).strip()
        if notice or re.search(_UNHEARD, result.stderr):
            raise commands.ControllerError(f"squeue gave no list of jobs: {last_words(notice or result.stderr)}")
        return result

    return call


def _heard(result: Said) -> Said:
    """A controller that is away has found no fault with the job."""
    if result.returncode and re.search(_UNHEARD, result.stderr):
        raise commands.ControllerError(f"Slurm's controller did not answer: {last_words(result.stderr)}")
    return result


def _check_settled(result: Said) -> Said:
    if result.returncode == _IN_DOUBT:
        message = (
            f"sbatch gave no job id, and squeue shows no job yet ({last_words(result.stderr) or 'it said nothing'})"
        )
        raise Unanswered("slurm", message, "repeat the command in five minutes")
    return result


def _clear_away(login: Connection, there: str) -> int | None:
    """A shell's folder. Returns the exit status that is recorded in it."""
    try:
        recorded = login.script(f"cat {there}/status 2> /dev/null; rm -rf {there}").stdout.strip()
    except HpcflowError as failure:
        found = warning(
            "ssh", f"{login.host}:{there} could not be removed, because {failure.finding.message}", "remove it yourself"
        )
        logging.getLogger("hpcflow").warning("%s", found)
        return None
    return int(recorded) if recorded.isdecimal() else None


def _belongs(job: commands.Job, there: str) -> bool:
    return Path(there).name in job.folder.parts
