"""What a scheduler knows of a job. Whether it succeeded is for the workers to say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hpcflow.runs.folder import RunFolder

Jobs = Sequence[tuple[RunFolder, str]]  # each with its id


@dataclass(frozen=True)
class JobState:
    phase: Literal["pending", "running", "ended", "unknown"]
    detail: str = ""
    expected_start: str | None = None
    stale: bool = False  # The place where it runs could not be asked.
    uploading: bool = False  # Whatever its workers say, not all that they wrote can be fetched yet.
