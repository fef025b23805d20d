"""The places where a run folder can be started. Each is a module with the functions of `Backend`."""

from collections.abc import Sequence
from typing import Protocol

from hpcflow.backends import local, slurm
from hpcflow.backends.state import Jobs, JobState
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import mirror_of
from hpcflow.runs.sweep import SweepFolder


class Backend(Protocol):
    def submit(self, folder: RunFolder, via: str, after: str | None) -> str:
        """Prepare what the job needs, start it once the job `after` has succeeded, and return its id."""

    def submit_sweep(self, sweep: SweepFolder, points: Sequence[int]) -> str: ...

    def states(self, jobs: Jobs) -> list[JobState]:
        """Of many jobs at once, so that a shared controller is asked one question."""

    def cancel(self, jobs: Jobs) -> None: ...


def backend_of(folder: RunFolder) -> Backend:
    if folder.plan.cloud:
        from hpcflow.backends import clouds

        return clouds
    if folder.plan.scheduler == "slurm" and mirror_of(folder):
        from hpcflow.backends import ssh

        return ssh
    backends: dict[str, Backend] = {"local": local, "slurm": slurm}
    return backends[folder.plan.scheduler]


def state_of(folder: RunFolder, job_id: str | None) -> JobState:
    return (
        backend_of(folder).states([(folder, job_id or "")])[0] if job_id or mirror_of(folder) else JobState("unknown")
    )
