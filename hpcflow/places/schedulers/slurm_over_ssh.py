"""Slurm, asked on a login host that ssh reaches."""

import contextlib
import hashlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from hpcflow.bash import quoting
from hpcflow.bash.templates import piece
from hpcflow.findings import HpcflowError, InputError
from hpcflow.places.returns import Need
from hpcflow.places.schedulers import slurm
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transports.here import check_passed_variables, in_the_foreground, setup_failed
from hpcflow.places.transports.ssh import Ssh, login_for
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror
from hpcflow.slurm import commands

# If the connection is cut, the build goes on, and the next try waits for it.
_BUILDING = "set -o pipefail\nbash setup.sh 2>&1 | { cat >&2 || cat > /dev/null; }"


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
        return []

    def submit(self, submission: Submission) -> str:
        first = submission.runs[0]
        check_passed_variables(first.plan)
        self.transport.push(submission)
        mirror, login, there = login_for(first)

        def below(path: Path) -> str:
            return str(path.relative_to(mirror.path))

        exports, enter = _exports(first), f"cd {there}/{shlex.quote(below(first.path))} || exit 1\n"
        if not first.plan.options.get("force"):
            commands.judge_trial(login.script(f"{enter}unset ${{!SBATCH_@}}\nsbatch --test-only job.txt"))
        if login.script(exports + enter + _BUILDING, shown=True).returncode:
            raise setup_failed(RunFolder(mirror.path).shell_path)

        before = {run: len(run.attempts()) for run in submission.runs}
        earlier = repr([(below(run.path), run.latest()[0]) for run in submission.runs])
        script = piece(
            "ssh/submit.sh.j2",
            folder=there,
            below=below(submission.home.path),
            claim=hashlib.sha256(earlier.encode()).hexdigest()[:16],
            command=["sbatch", "--parsable", *slurm.sbatch_options(submission), "job.txt"],
            jobs=[(below(run.path), suffix, before[run]) for run, suffix in submission.suffixes.items()],
        )
        mirror.update(reply_awaited=True)
        result = login.script(exports + script)
        job_id, _, cluster = result.stdout.strip().partition(";")
        if result.returncode or not job_id.isdecimal():
            raise commands.refusal(result.stderr)
        for run, suffix in submission.suffixes.items():
            run.record_submission(job_id + suffix, before[run], via="ssh", **({"cluster": cluster} if cluster else {}))
        mirror.update(reply_awaited=False)
        return job_id

    def interact(self, folder: RunFolder, on_a_terminal: bool) -> int:
        if passed := folder.plan.passed_on:
            message = f"over ssh, a shell cannot be given {passed[0]} without storing it"
            raise InputError("shell", message, "open the shell on the login node, with that variable exported")
        self.transport.push(Submission(folder, [folder]))
        _, login, there = login_for(folder)
        try:
            starting = f"exec {quoting.words(slurm.srun_for(folder.plan, on_a_terminal))} bash {there}/job.txt"
            building = f"echo {quoting.word(starting)} > {there}/start.sh && cd {there} || exit 1\n{_BUILDING}"
            if login.script(building, shown=True).returncode:
                raise HpcflowError("setup", "the environment was not built, so no shell was opened")
            return in_the_foreground(login.interactive(f"bash -l {there}/start.sh", on_a_terminal))
        finally:
            with contextlib.suppress(HpcflowError):
                login.script(f"rm -r {there}")

    def states(self, jobs: Jobs) -> list[JobState]:
        """The transport asks about one run or sweep at a time."""
        folders = [folder for folder, _ in jobs]
        if not Mirror(folders[0].top)["uploaded"]:
            return [JobState("unknown")] * len(jobs)
        mirror, login, there = login_for(folders[0])
        if mirror["reply_awaited"]:  # Then the job is known only there.
            self.transport.fetch(dict.fromkeys(folders, JobState("unknown")), Need.STATE, last=False)
        latest = [(folder, folder.latest()[0] or "") for folder in folders]
        return [
            slurm.state_of(job if job and _belongs(job, there) else None) if job_id else JobState("unknown")
            for (_, job_id), job in zip(latest, slurm.ask(latest, login.call), strict=True)
        ]

    def cancel(self, jobs: Jobs) -> None:
        _, login, there = login_for(jobs[0][0])
        known = zip(jobs, slurm.ask(jobs, login.call), strict=True)
        slurm.stop([one for one, job in known if job and _belongs(job, there)], login.call)


def _belongs(job: commands.Job, there: str) -> bool:
    return Path(there).name in job.folder.parts
