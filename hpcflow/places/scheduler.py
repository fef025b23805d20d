"""What every kind of scheduler answers. A new one needs `submit`, `states` and `cancel`, and may keep the rest."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from hpcflow.findings import Finding, InputError
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transport import Transport
from hpcflow.places.transports.here import Here, in_the_foreground
from hpcflow.planning.plan import Plan
from hpcflow.planning.planner import Planner
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.schema import Site
from hpcflow.slurm.accounting import Allocation


class Scheduler(Planner, Protocol):
    transport: Transport = Here()
    longest_pause_seconds: float = 60  # between questions about a job that is being followed
    #: Its folders may be written on one machine and submitted on another, by hand or through --ssh.
    has_login_node: bool = False

    def submit(self, submission: Submission) -> str:
        """Have the transport push it, start its job.txt, and return the id that `submission.recorded` has noted."""

    def states(self, jobs: Jobs) -> list[JobState]:
        """Of many at once, so that a shared controller is asked one question."""

    def cancel(self, jobs: Jobs) -> None:
        """Raises HpcflowError if one could not be stopped."""

    # Before a submission

    def reaching(self, folder: RunFolder) -> "Scheduler":
        """Itself, or its twin with the transport that this folder has been given."""
        return self

    def is_here(self) -> bool:
        """Whether a job that is submitted now would see this machine's files."""
        return not self.transport.is_copy

    def completed(self, site: Site) -> Site:
        """With what its file leaves open, and this machine can tell."""
        return site

    def remarks(self, plan: Plan) -> Iterable[Finding]:
        """On this machine, which planning does not look at."""
        return ()

    def check_path(self, path: Path) -> None:
        """Raises InputError if no job could work in that folder."""
        return

    def advice(self, folder: RunFolder) -> str:
        """For somebody who has only rendered it."""
        return f"Start it with: hpcflow run {folder.shell_path}"

    def dependency(self, folder: RunFolder, job_id: str) -> str:
        """What another submission takes as `after`, in order to wait for this job."""
        message = f"--after {folder.shell_path}: {self.subject(folder.plan.site_title)} has no queue to wait in"
        raise InputError("usage", message, "wait until that run has finished, and leave out --after")

    def split(self, submission: Submission) -> list[Submission]:
        """If its runs cannot be one job."""
        return [submission]

    def strays(self, folders: Sequence[RunFolder]) -> Jobs:
        """Jobs that would start in these folders, and that hpcflow did not submit."""
        return []

    def likely_start(self, script: str, ssh: str | None) -> tuple[str | None, str]:
        """If that job.txt were submitted now: the time, where it is known, and the answer in words."""
        return None, "unknown" if self.transport.is_copy else "at once"

    def own_folders(self) -> list[Path]:
        """Those that this user's unfinished jobs were submitted from."""
        return []

    # A shell

    def check_interactive(self, plan: Plan, through_ssh: bool) -> None:
        if self.transport.is_copy:
            raise InputError(
                "shell", f"hpcflow cannot open a shell at {plan.site_title}", "use a cluster, or this machine"
            )

    def interact(self, folder: RunFolder, on_a_terminal: bool) -> int:
        """Builds its environment, runs its job.txt with our input and output, and returns the exit status."""
        self.transport.push(Submission(folder, [folder]))
        return in_the_foreground(["bash", str(folder.job_script)])

    # After it

    def attended(self, plan: Plan) -> bool:
        """Whether the job is always waited for, and is stopped with the command that started it."""
        return False

    def log_name(self, job_id: str) -> str:
        return "job.out"

    def last_word(self, folder: RunFolder, job_id: str) -> str | None:
        """How a job ended, from records that outlast its state."""
        return None

    def accounts(self, folders: Sequence[RunFolder]) -> dict[str, list[Allocation]]:
        """What their jobs held, by id, if it keeps count."""
        return {}
