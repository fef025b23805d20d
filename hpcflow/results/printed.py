"""Metrics in a script's output. An epoch's number often stands on a line before its figures."""

import re
from collections.abc import Iterator
from pathlib import Path

from hpcflow.logfiles.tail import Tail, as_last_drawn
from hpcflow.results.bars import Fits
from hpcflow.results.printed_line import Reader
from hpcflow.results.reading import POSITIONS, Reading
from hpcflow.worker.format import limits

_LONGEST_LINE = 10_000
_MOST_KINDS = 100
_MAY_HOLD_A_NUMBER = re.compile(r"(?i)\d|nan|inf\b")
_HAS_POSITION = re.compile(r"(?i)epoch|step|iter")
_HEADING = re.compile(r"(?i)\W*(?:(?:start(?:ing)?(?: of)?|training) )?epoch\W*\d+(?:\s*(?:/|of)\s*\d+)?(?: \w+)?\W*")
_LABEL = re.compile(r"(?m)^(?:\[\d+,\d+\]<std...>:|\(\w* ?pid=\d+[^)\n]*\) )")  # of mpirun's ranks, and Ray's
# hpcflow's own messages, by their form, since a stored run has the words of its release. A script may print
# `error: 0.3`, so an error needs its fix. A message may follow a progress bar that has not ended its line.
_OURS = re.compile(
    r"(?m)(?:(?<![A-Za-z_./-])hpcflow: |^warning: |^  fix: |^(?:error|note): (?=.*\n  fix: )"
    r"|^\[\d+/\d+\] \w+: (?=.* \(worker \d+\)$)).*"
)
_RESUMED = "hpcflow: this fit "
_ONLY_EPOCH = re.compile(r"Epoch 1/1\s*")
_KERAS_START = re.compile(r"Train (?:on|for) \d+ s")  # An old Keras announces no epoch if there is only one.
_KERAS_BAR = re.compile(r"\s*(?:(\d+)/(\d+|Unknown) .*?| ?- \d+s) - (?=[\w./-]+: )")
_KERAS_VALUE = re.compile(r"(?i)(?:^| - )([\w./-]+): ([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))(?= - |\s*$)")


def from_output(path: Path, is_stderr: bool, fits: Fits | None = None) -> Iterator[Reading]:
    """`logging` writes to stderr, among much that merely looks like metrics. There, a line needs an epoch or a step."""
    if not limits.LOG.check(path).is_file():
        return
    fits = fits or Fits()
    tail, time, epoch, reader = Tail(), path.stat().st_mtime, _Epoch(fits), Reader(only_with_position=True)
    while block := tail.new_lines(path, to_the_end=True):
        fits.are_logged |= _RESUMED in block  # An attempt logs nothing if its fits have all finished before.
        for line in _OURS.sub("", _LABEL.sub("", as_last_drawn(block))).replace("\xa0", " ").split("\n"):
            if len(line) > _LONGEST_LINE or not _MAY_HOLD_A_NUMBER.search(line):
                continue
            if not is_stderr:
                values = epoch.read(line)
            else:  # A traceback quotes the script's source, indented.
                values = reader.figures(line) if _HAS_POSITION.search(line) and line[0] != " " else {}
            if values.keys() - POSITIONS:
                yield Reading(values, "printed", time, ends_epoch=epoch.has_just_ended)
    if epoch.so_far:  # They are the latest figures, but not those of a whole epoch.
        yield Reading(epoch.so_far, "printed", time)
    if epoch.cut_short:
        yield Reading(fits.named(*epoch.cut_short, is_whole=False), "printed", time)


class _Epoch:
    """The one that the latest heading has announced."""

    def __init__(self, fits: Fits) -> None:
        self.so_far: dict[str, float] = {}  # of a progress bar that has not reached its end
        self.cut_short: tuple[dict[str, float], str] | None = None  # such a bar under no heading, and its length
        self.has_just_ended = False  # The latest line is the first whole bar of its epoch.
        self._fits = fits
        self._has_ended = self._is_validated = False
        self._reader = Reader()
        self._number: float | None = None
        self._headings = 0
        self._usual = set[tuple[str, ...]]()  # the kinds of line that stand under a heading, by their names
        self._is_open = False  # Its figures are still to come.
        self._steps: str | None = None  # of its progress bar, if it is Keras's
        self._interrupted = False  # A callback has spoken, after which Keras draws the bar once more.

    def read(self, line: str) -> dict[str, float]:
        self.has_just_ended = False
        if bar := _KERAS_BAR.match(line):
            return self._of_bar(bar, line[bar.end() :])
        is_first = _KERAS_START.match(line)
        values: dict[str, float] = {"epoch": 1} if is_first else self._reader.figures(line)
        if "epoch" in values:
            if is_first or _HEADING.fullmatch(line):
                self._fits.are_announced |= bool(is_first or _ONLY_EPOCH.fullmatch(line))
                return self._begin(values["epoch"])
            if self._steps is not None:
                self._interrupted = True
                # Keras's own callbacks count from 1, but hand a script's own the number from 0.
                if values["epoch"] + 1 == self._number:
                    values["epoch"] += 1
            elif values["epoch"] != self._number:
                self._number = None
            return values
        # What follows the last epoch, such as a test, is a kind of line that no earlier one had.
        is_usual = self._steps is None and (self._headings == 1 or tuple(values) in self._usual)
        if not values or self._number is None or not (self._is_open or is_usual):
            return values
        if self._steps is None and len(self._usual) < _MOST_KINDS:
            self._usual.add(tuple(values))
        self._is_open = self._is_open and self._steps is not None
        return values | {"epoch": self._number}

    def _begin(self, number: float) -> dict[str, float]:
        """A bar stops short of its end if the data runs out. Its figures are then those of the epoch before."""
        before = {} if self._number is None else self.so_far | {"epoch": self._number}
        self._number, self._is_open, self._steps, self.so_far = number, True, None, {}
        self._has_ended = self._is_validated = False
        self._headings += 1
        return before

    def _of_bar(self, bar: re.Match[str], text: str) -> dict[str, float]:
        values = {name.lower(): float(number) for name, number in _KERAS_VALUE.findall(text) if name != "ETA"}
        done, steps = bar[1], bar[2] or ""
        is_same_bar = steps == self._steps or self._steps in (None, "Unknown")
        validated = any(name.startswith("val_") for name in values)
        is_partial = not validated and ("ETA: " in bar.string or (bool(steps) and done != steps))
        self.cut_short = None
        if validated and (self._number is None or self._is_validated):  # Only `fit` validates.
            self._number, self._steps, self.has_just_ended = None, None, True
            self._fits.lengths.add(steps)
            return values | {"epoch": 1}
        if self._number is None or not (validated or (is_same_bar and (self._is_open or self._interrupted))):
            self._fits.are_announced |= not steps or "s/sample" in bar.string  # So an old Keras draws it.
            if is_partial:
                self.cut_short = values, steps
            return (
                {}
                if is_partial or not values or self._fits.is_recorded(values, steps)
                else self._fits.named(values, steps)
            )
        self._fits.lengths.add(steps)
        self._steps, self._interrupted, self._is_open, self._is_validated = steps, False, is_partial, validated
        self.has_just_ended, self._has_ended = not (is_partial or self._has_ended), self._has_ended or not is_partial
        self.so_far = values if self._is_open else {}
        return {} if self._is_open else values | {"epoch": self._number}
