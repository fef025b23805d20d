"""What the doctor found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

RUNGS = ("account", "modules", "storage", "build", "gpu", "ranks", "allreduce", "signal")
State = Literal["works", "mended", "fails", "cannot tell"]


@dataclass(frozen=True)
class Rung:
    name: str
    state: State
    message: str
    fix: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.name:10}{self.state:12} {self.message}", *[f"fix: {self.fix}"] * bool(self.fix)]
        return "\n".join(lines).replace("\n", "\n" + " " * 23)


@dataclass(frozen=True)
class DoctorReport:
    """What `doctor` found. docs/reference/doctor.md describes the checks, which the code calls rungs."""

    rungs: list[Rung]
    changes: dict[str, Any] = field(default_factory=dict)  # to the site, as in a site file
    site_file: Path | None = None  # that holds them
    note: str | None = None  # for the help desk
    jobs: list[str] = field(default_factory=list)
    folder: Path | None = None  # with each trial's run folder

    @property
    def works(self) -> bool | None:
        """With the changes. None where a rung could not be judged."""
        states = {rung.state for rung in self.rungs}
        return False if "fails" in states else None if "cannot tell" in states else True
