"""Keras's progress bars under no heading. `evaluate` and `fit(epochs=1)` draw the same bar, so it takes other signs."""

import math
import re
from dataclasses import dataclass, field

from hpcflow.results.reading import Reading

_UNTOLD = re.compile(r"bar\d+_")
_MOST_COMPARED = 100


def is_untold(name: str) -> bool:
    """Whether the metric may be of either."""
    return bool(_UNTOLD.match(name))


@dataclass
class Fits:
    """What is known of a worker's calls of `fit`, from better sources and from its output so far."""

    lengths: set[str] = field(default_factory=set)  # of their bars
    are_announced: bool = False  # An old Keras prints a heading for a single epoch too.
    are_logged: bool = False  # hpcflow has recorded every one of them.
    _epoch: int | None = None  # the latest that a better source has
    _single: int = 0  # those of one epoch in that source, whose bar has not been found
    _first_epochs: list[dict[str, float]] = field(default_factory=list)
    _untold: dict[str, int] = field(default_factory=dict)

    def add(self, reading: Reading) -> None:
        """One from a better source than the output."""
        if "loss" not in reading.values or (epoch := reading.epoch) is None:
            return
        self.are_logged |= reading.source == "fit"
        if epoch == 1 and (reading.ends_epoch or self._epoch != 1):
            self._single += 1
            if reading.source == "fit":
                self._first_epochs.append(dict(reading.values))
        elif epoch > 1 and self._epoch == 1:
            self._single -= 1
        self._epoch = epoch

    def is_recorded(self, values: dict[str, float], length: str) -> bool:
        """Whether the bar shows an epoch that hpcflow has logged. A bar has four decimals."""
        for index, logged in enumerate(self._first_epochs[:_MOST_COMPARED]):
            if all(math.isclose(value, logged.get(name, math.nan), abs_tol=6e-5) for name, value in values.items()):
                del self._first_epochs[index]
                self._single = max(0, self._single - 1)
                self.lengths.add(length)
                return True
        return False

    def named(self, values: dict[str, float], length: str, is_whole: bool = True) -> dict[str, float]:
        """As a test's, or else by the bar's length, which keeps the training data apart from the test data."""
        if self._is_of_evaluate(length, is_whole):
            prefixes = ["test"]
        else:
            prefixes = [f"bar{self._untold.setdefault(length, len(self._untold) + 1)}"]
            # With no sign of any fit, it is usually `evaluate` after a silent one. Released programs read it as that.
            if is_whole and not self.lengths and self._epoch is None:
                prefixes.append("test")
        return {f"{prefix}_{name}": value for prefix in prefixes for name, value in values.items()}

    def _is_of_evaluate(self, length: str, is_whole: bool) -> bool:
        none_is_left = is_whole and not self._single  # An epoch that was cut short is in no log.
        if self.are_announced or (self.are_logged and none_is_left):
            return True
        if self.lengths:
            return length not in self.lengths
        return none_is_left and self._epoch is not None
