"""The one form that a metric takes, wherever it was found."""

from dataclasses import dataclass
from typing import Literal

Source = Literal["logged", "fit", "events", "table", "printed"]  # fit: hpcflow logged it, without being asked
POSITIONS = ("epoch", "step")
_LARGEST_POSITION = 2**53


@dataclass(slots=True)
class Reading:
    """Values that were recorded together, by name. `epoch` and `step` are among them, if they are known."""

    values: dict[str, float]
    source: Source
    time: float  # Where the source has no clock, it is when its file was last written.
    worker: int = 0
    attempt: int = 0
    training: int = 1  # grows each time the script counts its epochs from the start again
    ends_epoch: bool = False  # These values come once in an epoch, so a repeat is of another training.

    @property
    def epoch(self) -> int | None:
        return self.position("epoch")

    @property
    def step(self) -> int | None:
        return self.position("step")

    def position(self, name: str) -> int | None:
        value = self.values.get(name)
        return int(value) if value is not None and abs(value) < _LARGEST_POSITION and value % 1 == 0 else None


@dataclass
class Gaps:
    """What could not be read."""

    damaged_lines: int = 0
    too_many_names: bool = False
    untold_bars: bool = False  # They may be of `fit` or of `evaluate`.
