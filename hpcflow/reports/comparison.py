"""The table in which the report compares runs."""

from dataclasses import dataclass

from hpcflow.reports.content import UNKNOWN, RunContent, shown
from hpcflow.results import names
from hpcflow.results.ranking import Ranking
from hpcflow.results.reading import POSITIONS
from hpcflow.results.table import as_number


@dataclass(frozen=True)
class Cell:
    text: str = UNKNOWN
    value: float | None = None  # to sort by


def metric(name: str, value: float | None) -> Cell:
    return Cell() if value is None else Cell(shown(name, value), value)


def rows(runs: list[RunContent], ranking: Ranking | None) -> tuple[list[str], list[tuple[RunContent, list[Cell]]]]:
    """The headings after a run's name and state, and each run's cells, the best run first."""
    columns: list[tuple[str, list[Cell]]] = []
    if ranking:
        places = {place.run: place for place in ranking.places}
        runs = sorted(runs, key=lambda run: ranking.places.index(places[run.metrics]))
        columns.append((str(ranking), [metric(ranking.metric, places[run.metrics].value) for run in runs]))
        columns.append(("at epoch", [metric("", places[run.metrics].epoch) for run in runs]))
    settings = [run.folder.plan.settings or {} for run in runs]
    for name in dict.fromkeys(name for own in settings for name in own):
        columns.append((f"--{name}", [Cell(own.get(name) or UNKNOWN, as_number(own.get(name))) for own in settings]))
    logged = sorted(dict.fromkeys(name for run in runs for name in run.metric_names), key=names.by_interest)
    for name in (*logged, *POSITIONS):
        columns.append((f"last {name}", [metric(name, run.last.get(name)) for run in runs]))
    uses = [run.use for run in runs]
    for label in dict.fromkeys(label for use in uses for label in use):
        columns.append((label, [Cell(use[label][1], use[label][0]) if label in use else Cell() for use in uses]))
    columns.append(("workers", [metric("", run.row["workers"]) for run in runs]))
    if any(run.row.get("attempt", 1) > 1 for run in runs):
        columns.append(("attempts", [metric("", run.row.get("attempt")) for run in runs]))
    columns = [(heading, cells) for heading, cells in columns if any(cell != Cell() for cell in cells)]
    return [heading for heading, _ in columns], [(run, [own[at] for _, own in columns]) for at, run in enumerate(runs)]
