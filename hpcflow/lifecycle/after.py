"""`--after`: a run or a sweep that must succeed first."""

from dataclasses import dataclass

from hpcflow import places
from hpcflow.findings import InputError
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.planning.plan import Plan
from hpcflow.runs.lookup import Found
from hpcflow.runs.mirror import mirror_of


@dataclass(frozen=True)
class After:
    found: Found
    jobs: str  # as the scheduler takes them

    def check_same_queue(self, plan: Plan, host: str | None) -> None:
        """Elsewhere the same id is another job, or none."""
        first = self.found.runs()[0]
        mirror = mirror_of(first)

        def place(of: Plan, through: str | None) -> str:
            cluster = of.directives.get("clusters")
            return of.site + (f" ({cluster})" if cluster else "") + (f" through {through}" if through else "")

        theirs, ours = (
            place(first.plan, mirror["host"] if mirror else None),
            place(plan, host and host.partition(":")[0]),
        )
        if theirs != ours:
            message = f"--after {self.found.shell_path}: that run is on {theirs}, so a job on {ours} cannot wait for it"
            raise InputError("usage", message, "use the same --cluster and --ssh for both, or wait until it has ended")


def waiting_for(found: Found) -> After | None:
    """None if it has completed already."""
    runs = found.runs()
    results = list(zip(runs, outcomes(runs), strict=True))
    for run, result in results:
        if result.finished and result.state != "completed":
            what = "that run" if run == found else f"its {run.path.name}"
            message = (
                f"--after {found.shell_path}: {what} is {result.state.replace('_', ' ')}, so this job would never start"
            )
            raise InputError("usage", message, f"start it first: hpcflow resume {found.shell_path}")
    ids = [
        places.scheduler_of(run).dependency(run, str(result.job_id)) for run, result in results if not result.finished
    ]
    arrays = {str(result.job_id).partition("_")[0] for _, result in results}
    # An array as a whole succeeds only if none of its points has had to be resumed.
    return After(found, ":".join(arrays if len(arrays) == 1 else ids)) if ids else None
