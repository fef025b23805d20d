"""The places where a run folder can be started. Each is a module with the functions of `Backend`."""

from typing import Protocol

from hpcflow.backends import local, slurm
from hpcflow.backends.state import JobState
from hpcflow.runs.folder import RunFolder


class Backend(Protocol):
    def submit(self, folder: RunFolder, via: str) -> str:
        """Prepare what the job needs, start it, and return its id."""

    def state(self, folder: RunFolder, job_id: str) -> JobState: ...

    def cancel(self, folder: RunFolder, job_id: str) -> None: ...


def backend_of(folder: RunFolder) -> Backend:
    backends: dict[str, Backend] = {"local": local, "slurm": slurm}
    return backends[folder.plan.scheduler]
