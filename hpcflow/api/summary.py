"""A summary, with what a table for people shows below it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hpcflow.api import PathLike
from hpcflow.findings import InputError
from hpcflow.results import efficiency, metrics, ranking
from hpcflow.results.names import Direction as Direction
from hpcflow.results.summary import summary
from hpcflow.results.table import Line as Line
from hpcflow.results.table import Row as Row
from hpcflow.results.table import Table as Table
from hpcflow.results.table import present as present
from hpcflow.runs import lookup
from hpcflow.worker.format.records import defused

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Summary:
    table: Table
    runs: list[metrics.Metrics]
    ranked: ranking.Ranking | None = None

    def by_run(self) -> Table:
        """Nothing is read again for it."""
        return summary(self.runs, "run")


def summarised(runs: Sequence[PathLike], by: str, best: str | None, direction: Direction | None) -> Summary:
    if best is None and direction:
        raise InputError("summary", "--direction needs a metric to rank by", "add --best METRIC")
    if best is not None and by != "run":
        raise InputError("summary", f"--best gives a row for each run, not for each {by}", "leave out --by")
    measured = metrics.of_runs(list(dict.fromkeys(lookup.runs_named(runs))))
    if best is None:
        return Summary(summary(measured, by), measured)
    ranked = ranking.rank(measured, best, direction)
    return Summary(ranked.table(), measured, ranked)


def use_of(runs: list[Row]) -> str | None:
    """The hours and cost of them all, in a line."""
    return efficiency.in_a_line(efficiency.total(runs) if len(runs) > 1 else runs[0])


def for_a_spreadsheet(frame: "pandas.DataFrame", rows: Sequence[Row] = ()) -> "pandas.DataFrame":
    """Text that would be read as a formula stays text. A NaN in `rows` is spelled out, unlike what is missing."""
    cells = frame.astype(object).map(defused).astype(object)
    for index, row in enumerate(rows):
        for name in (name for name, value in row.items() if isinstance(value, float) and math.isnan(value)):
            cells.at[index, name] = "NaN"
    return cells.rename(columns=defused)
