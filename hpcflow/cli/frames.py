"""Prints summaries and other frames, for people, spreadsheets and programs."""

import sys
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

from hpcflow.api import PathLike
from hpcflow.api.summary import Row, for_a_spreadsheet, summarised, use_of
from hpcflow.cli.tables import print_table

if TYPE_CHECKING:
    import pandas

_HEADINGS = {"examples_per_second": "examples/s", "peak_memory_mib": "peak MiB", "exit_code": "exit"}
_HEADINGS |= {"cpu_utilisation": "CPU", "gpu_utilisation": "GPU"}
_DIGITS = {"examples_per_second": ",.0f", "seconds": ",.1f", "epoch_seconds": ",.1f"}
_DIGITS |= {"cpu_utilisation": ".0%", "gpu_utilisation": ".0%", "efficiency": ".0%", "speedup": ".2f"}
_DIGITS |= dict.fromkeys(["core_hours", "gpu_hours", "cost"], ",.4g")
_DETAILS = {
    "learning_rate",
    "examples",
    "epoch_seconds",
    "test_loss",
    "test_examples",
    "time",
    "workload",
    "attempt",
    "data",
}
_DETAILS |= {"gpu_memory_mib", "slowest_worker", "slowest_vs_median", "queue_seconds", "job_seconds", "advice"}
_OF_FOOTNOTES = {"note", "core_hours", "gpu_hours", "cost", "cost_unit"}


def print_summary(runs: Sequence[PathLike], by: str, format: str = "table") -> None:
    summary = summarised(runs, by, with_notes=format == "table")
    print_frame(summary.frame, format, hidden=_OF_FOOTNOTES | (set() if summary.of_several else {"run"}))
    if format == "table":
        _print_footnotes(summary.rows, summary.runs, name_runs=summary.of_several)
        if by in ("worker", "run"):
            _print_use(summary.runs or summary.rows)


def print_frame(frame: "pandas.DataFrame", format: str, hidden: Container[str] = ()) -> None:
    """`hidden` columns are left out of a table only."""
    if format == "json":
        print(frame.to_json(orient="records", indent=2, double_precision=15))
    elif format == "csv":
        for_a_spreadsheet(frame).to_csv(sys.stdout, index=False)
    else:
        _print_main_columns(frame, hidden)


def _print_main_columns(frame: "pandas.DataFrame", hidden: Container[str]) -> None:
    if frame.empty:
        print("No epoch has finished.")
        return
    names = [name for name in frame.columns if name not in hidden and name not in _DETAILS]
    names = [name for name in names if frame[name].notna().any()]
    cells = frame[names].astype(object).where(frame[names].notna(), None)
    rows = [[_cell(name, value) for name, value in zip(names, row, strict=True)] for row in cells.to_numpy()]
    numeric = [_HEADINGS.get(name, name) for name in frame.select_dtypes("number").columns]
    print_table([_HEADINGS.get(name, name) for name in names], rows, numeric)


def _cell(name: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return format(value, _DIGITS.get(name, ".4f" if 1e-3 <= abs(value) < 1e6 else ".4g"))
    return str(value)


def _print_footnotes(rows: list[Row], runs: list[Row], name_runs: bool) -> None:
    lines = []
    for row in rows:
        if "note" in row:
            who = [row["run"]] * (name_runs or "worker" not in row) + [f"worker {row.get('worker')}"] * (
                "worker" in row
            )
            lines.append(f"{', '.join(who)}: {row['note']}")
    for run in runs:
        parts = [run["state"].replace("_", " "), f"{run['workers']} worker{'s' * (run['workers'] > 1)}"]
        if "failed_worker" in run:
            parts[0] += f" at worker {run['failed_worker']}"
        elif "note" in run:
            parts[0] += f" ({run['note']})"
        if "examples_per_second" in run:
            parts.append(f"{run['examples_per_second']:,.0f} examples/s in total")
        if "test_accuracy" in run:
            parts.append(f"test accuracy {run['test_accuracy']:.2%}")
        lines.append(f"{run['run']}: {', '.join(parts)}")
    if any(row.get("data") == "MNIST sample" for row in rows):
        lines.append("Trained on the MNIST sample (6,000 training and 1,000 test images), not the full set.")
    if lines:
        print("", *lines, sep="\n")


def _print_use(rows: list[Row]) -> None:
    if line := use_of(rows):
        print(f"{'In all' if len(rows) > 1 else 'Use'}: {line}")
    advised: dict[str, list[str]] = {}
    for row in (row for row in rows if "advice" in row):
        advised.setdefault(row["advice"], []).append(row["run"])
    for text, names in list(advised.items())[:5]:
        whose = f" for {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1) if len(rows) > 1 else ""
        print(*(f"Advice{whose}: {part}" for part in text.split("; ")), sep="\n")
