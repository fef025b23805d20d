"""What a back end knows of a job. Whether it succeeded is for the workers to say."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class JobState:
    phase: Literal["pending", "running", "ended", "unknown"]
    detail: str = ""
