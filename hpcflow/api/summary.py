"""A summary, with what a table for people shows below it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hpcflow.api import PathLike
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.places.returns import Need
from hpcflow.results import efficiency
from hpcflow.runs import lookup
from hpcflow.worker.format.records import defused

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]


@dataclass(frozen=True)
class Summary:
    frame: "pandas.DataFrame"
    of_several: bool
    rows: list[Row]  # the frame's, without what is unknown
    runs: list[Row]  # one for each run, where the rows are workers


def summarised(runs: Sequence[PathLike], by: str, with_notes: bool) -> Summary:
    from hpcflow.results.summary import present, summary

    folders = lookup.runs_named(runs)
    results = outcomes(folders, Need.PRODUCTS)
    frame = summary(folders, by, results)
    wholes = present(summary(folders, "run", results)) if with_notes and by == "worker" else []
    return Summary(frame, len(folders) > 1, present(frame) if with_notes else [], wholes)


def use_of(runs: list[Row]) -> str | None:
    """The hours and cost of them all, in a line."""
    return efficiency.in_a_line(efficiency.total(runs) if len(runs) > 1 else runs[0])


def for_a_spreadsheet(frame: "pandas.DataFrame") -> "pandas.DataFrame":
    """Text that would be read as a formula stays text."""
    return frame.astype(object).map(defused).rename(columns=defused)
