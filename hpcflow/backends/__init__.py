"""The places where a run folder can be started. Each is a module with the functions of `Backend`."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, cast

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


if TYPE_CHECKING:
    from hpcflow.backends import clouds, local, slurm, ssh

    _HELD_TO_IT: tuple[Backend, ...] = clouds, local, slurm, ssh


def backend_of(folder: RunFolder) -> Backend:
    """Imported on first use, so that a command pays only for its own."""
    remote = folder.plan.scheduler == "slurm" and mirror_of(folder)
    name = "clouds" if folder.plan.cloud else "ssh" if remote else folder.plan.scheduler
    return cast(Backend, importlib.import_module(f"{__name__}.{name}"))


def strays_of(folders: Sequence[RunFolder]) -> Jobs:
    """Jobs in this Slurm's queue that would start in these folders, such as those of a hand-typed `sbatch job.txt`."""
    if folders[0].plan.scheduler != "slurm" or mirror_of(folders[0]):
        return []
    from hpcflow.backends import slurm

    return slurm.queued_for(folders)


def state_of(folder: RunFolder, job_id: str | None) -> JobState:
    return (
        backend_of(folder).states([(folder, job_id or "")])[0] if job_id or mirror_of(folder) else JobState("unknown")
    )
