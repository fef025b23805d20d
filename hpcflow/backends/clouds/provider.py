"""What a cloud has to offer.

An area is `runs/NAME` or `data/NAME`: a place in its storage, and a folder in the container.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, TypeVar

from hpcflow.backends.state import JobState
from hpcflow.findings import HpcflowError
from hpcflow.planning.plan import Plan

Store = Callable[[str, IO[bytes]], object]
Result = TypeVar("Result")
PAUSES_SECONDS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Job:
    id: str
    plan: Plan
    area: str
    data: dict[str, str]  # each area with the files here that it is for
    attempt: int
    instances: int

    def command(self, root: str) -> list[str]:
        return ["bash", f"{root}/{self.area}/start.sh", self.id, str(self.attempt)]


class Unavailable(HpcflowError):
    """A rate limit, a fault of the service's or a lost reply. What was asked for may have happened all the same."""

    exit_status = 3

    def __init__(self, message: str, wait_seconds: float = 0) -> None:
        super().__init__("cloud", message, "repeat the command later; that never starts a second job")
        self.wait_seconds = min(wait_seconds, 120)


def patiently(action: Callable[[], Result]) -> Result:
    for pause in PAUSES_SECONDS:
        try:
            return action()
        except Unavailable as failure:
            time.sleep(max(pause, failure.wait_seconds))
    return action()


class Provider(Protocol):
    def stored(self, area: str) -> set[str]: ...

    def upload(self, area: str, files: dict[str, Path]) -> None: ...

    def download(self, area: str, starts: tuple[str, ...], versions: dict[str, str], store: Store) -> dict[str, str]:
        """The files whose names start so. It may skip those whose `versions` are current, and returns the new ones."""

    def find(self, job_id: str) -> str | None:
        """The provider's own id for one of ours."""

    def start(self, job: Job) -> str:
        """At most once, whatever happens to the reply."""

    def state(self, theirs: str) -> JobState: ...

    def log(self, theirs: str) -> str: ...

    def stop(self, theirs: str) -> None: ...

    def release(self, job_id: str) -> None:
        """Whatever would go on being billed."""


class ProviderModule(Protocol):
    def connect(self, plan: Plan) -> Provider: ...

    def in_words(self, job: Job) -> str:
        """The request that `start` makes."""
