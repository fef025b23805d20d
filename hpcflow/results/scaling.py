"""The table of a scaling study, and the size that it recommends."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import pandas as pd

from hpcflow.places.returns import Need
from hpcflow.results.metrics import of_runs
from hpcflow.results.summary import summary
from hpcflow.runs.sweep import SweepFolder

Row = dict[str, Any]
LEAST_EFFICIENCY = 0.7
_COPIED = ["state", "examples_per_second", "seconds", "core_hours", "gpu_hours", "cost", "cost_unit"]


def table(study: SweepFolder) -> pd.DataFrame:
    """A row for each size, the smallest first. Speed-up is over the smallest that completed."""
    folders = sorted(study.members(), key=lambda folder: folder.plan.workers)
    runs = of_runs(folders, Need.RESULTS)
    rows: list[Row] = []
    for metrics, line in zip(runs, summary(runs, "run").lines, strict=True):
        folder, result = metrics.folder, metrics.result
        run = line.figures | line.own
        epochs = [epoch.figures for epoch in metrics.epochs()] if result.state == "completed" else []
        nodes = (result.attempt and result.attempt.nodes) or folder.plan.nodes  # job.txt may have been edited.
        row = {"run": folder.path.name, "nodes": nodes, "workers": run["workers"]}
        row |= {name: run.get(name) for name in _COPIED}
        rows.append(
            row | {name: _steady(epochs, name) or run.get(name) for name in ("examples_per_second", "epoch_seconds")}
        )
    rows.sort(key=lambda row: row["workers"])
    done = [row for row in rows if row["state"] == "completed"]
    speeds: dict[str, Callable[[float], float]] = {
        "examples_per_second": float,
        "epoch_seconds": _inverse,
        "seconds": _inverse,
    }
    basis = next((name for name in speeds if all(0 < (row[name] or 0) < math.inf for row in done)), "")
    for row in done if basis else ():
        row["speedup"] = speeds[basis](row[basis]) / speeds[basis](done[0][basis])
        row["efficiency"] = row["speedup"] * done[0]["workers"] / row["workers"]
        row["basis"] = basis
    best = max(
        (row for row in done if row.get("efficiency", 0) >= LEAST_EFFICIENCY),
        key=lambda row: row["speedup"],
        default=None,
    )
    columns = ["run", "nodes", "workers", *_COPIED[:2], "epoch_seconds", "speedup", "efficiency", *_COPIED[2:], "basis"]
    return pd.DataFrame(rows, columns=columns).assign(recommended=[row is best for row in rows])


def _inverse(seconds: float) -> float:
    return 1 / seconds


def _steady(epochs: list[Row], name: str) -> float | None:
    """The first epoch also builds the graph."""
    values = [epoch[name] for epoch in epochs if epoch.get(name) is not None]
    return statistics.median(values[1:] or values) if values else None


def recommendation(rows: list[Row]) -> str:
    measured = [row for row in rows if "speedup" in row]
    if len(measured) < 2:
        return "No size can be recommended until the runs of two sizes have completed."
    best = next(row for row in measured if row["recommended"])
    size = f"{best['nodes']} node{'s' * (best['nodes'] > 1)} with {best['workers']} worker{'s' * (best['workers'] > 1)}"
    if best is measured[0]:
        reason = f"No larger size is faster with a parallel efficiency of at least {LEAST_EFFICIENCY:.0%}."
    else:
        reason = f"Its speed-up is {best['speedup']:.1f}, at {best['efficiency']:.0%} parallel efficiency."
        reason += " A larger size may also be efficient, but none was measured." * (best is rows[-1])
    caveat = " No throughput was logged, so this compares total run times." * (best["basis"] == "seconds")
    return f"Recommended: {size}. {reason}{caveat}"
