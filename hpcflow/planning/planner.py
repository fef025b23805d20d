"""What planning asks of a scheduler. The defaults are those of one that starts job.txt on one machine."""

from dataclasses import dataclass, field
from typing import Protocol

from hpcflow.bash.templates import joined, piece
from hpcflow.findings import Finding, InputError
from hpcflow.planning import launchers
from hpcflow.planning.launchers import Launcher
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Limits, Offer, Shape
from hpcflow.sites.schema import Cloud, Mpi, Site

OF_A_QUEUE = ("account", "partition", "via", "mem", "mail_user", "mail_type", "sbatch")


@dataclass(frozen=True)
class Draft:
    """What has been decided by the time that the scheduler is asked."""

    request: Request
    site: Site
    shape: Shape
    offer: Offer
    mpi: Mpi | None
    contained: bool
    job_name: str
    account: str | None


@dataclass(frozen=True)
class Terms:
    """What the scheduler adds to the Plan."""

    launcher: Launcher
    directives: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    max_requeues: int = 0
    cloud: Cloud | None = None


@dataclass(frozen=True)
class Shell:
    """The scheduler's lines. These go into job.txt."""

    directives: list[str]
    advice: list[str]  # comments
    opening: list[str]  # They go into the run folder.
    # These go into bookkeeping.sh.
    start: str  # It sets $job and the size, if `opening` has not, and makes attempt_$n with its attempt.json.
    started: list[str] = field(default_factory=list)  # A failure of these is recorded as the attempt's.
    before_launch: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)  # once the launcher, $1, has been started
    ending: list[str] = field(default_factory=list)  # They see $failed and $saved.
    on_term: str = "pass_on stop"
    entered: list[str] = field(default_factory=list)  # for job.txt, once its shell has the environment
    after_setup: list[str] = field(default_factory=list)  # paragraphs for the end of setup.sh


class Planner(Limits, Protocol):
    ignores: tuple[str, ...] = ("time", *OF_A_QUEUE)
    usual_parallel: int = 1  # of a sweep's points
    job_id: str = "$HPCFLOW_JOB"  # as job.txt's shell finds it

    def subject(self, site_title: str) -> str:
        """For a message."""
        return site_title

    def check(self, request: Request, site: Site) -> None:
        """Raises InputError for what it cannot do."""
        return

    def terms(self, draft: Draft) -> Terms:
        return Terms(launchers.on_one_machine(draft.mpi, draft.contained))

    def shell(self, plan: Plan) -> Shell:
        size = " ".join(f"{name}={plan.variables[name]}" for name in launchers.SIZE_VARIABLES)
        locking = ['exec 8< "$new"', "flock 8 2> /dev/null || true"]
        start = joined(piece("local/start.sh.j2", job=self.job_id), piece("claim.sh.j2", holding=locking))
        opening = ['cd "$(dirname "$0")"', f"export {size}"]
        return Shell([], ["Start it with `hpcflow run FOLDER`."], opening, start.rstrip())

    def sweep_script(self, plan: Plan, points: int, parallel: int, alike: bool) -> str:
        """A sweep's own job.txt. `plan` is any point's, and they are `alike` if all ask for the same."""
        raise InputError("sweep", f"{plan.site_title} has no job arrays", "start each point with `hpcflow run`")
