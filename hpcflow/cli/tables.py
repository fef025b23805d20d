"""Prints frames for people, spreadsheets and programs."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hpcflow.runs.folder import RunFolder

if TYPE_CHECKING:
    import pandas

_HEADINGS = {"examples_per_second": "examples/s", "peak_memory_mib": "peak MiB", "exit_code": "exit"}
_DIGITS = {"examples_per_second": ",.0f", "seconds": ",.1f", "epoch_seconds": ",.1f"}
_DETAILS = {"learning_rate", "examples", "epoch_seconds", "test_loss", "test_examples", "workload", "attempt", "data"}


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(Text(heading), justify="right" if heading in numeric else "left", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    # Wider than any table, since a cut number is worse than a wrapped line.
    Console(width=10_000).print(table)


def print_summary(folders: Sequence[RunFolder], by: str, format: str = "table") -> None:
    from hpcflow.analysis.summary import summary

    frame = summary(folders, by)
    if format == "json":
        print(frame.to_json(orient="records", indent=2, double_precision=15))
    elif format == "csv":
        frame.astype(object).map(_defused).rename(columns=_defused).to_csv(sys.stdout, index=False)
    else:
        _print_frame(frame, hidden={"note"} | ({"run"} if len(folders) == 1 else set()))
        _print_footnotes(frame, summary(folders, "run") if by == "worker" else None, name_runs=len(folders) > 1)


def _defused(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _print_frame(frame: "pandas.DataFrame", hidden: set[str]) -> None:
    if frame.empty:
        print("No epoch has finished.")
        return
    names = [name for name in frame.columns if name not in hidden | _DETAILS and frame[name].notna().any()]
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


def _print_footnotes(frame: "pandas.DataFrame", runs: "pandas.DataFrame | None", name_runs: bool) -> None:
    lines = []
    for row in _present(frame):
        if "note" in row:
            who = [row["run"]] * (name_runs or "worker" not in row) + [f"worker {row.get('worker')}"] * (
                "worker" in row
            )
            lines.append(f"{', '.join(who)}: {row['note']}")
    for run in [] if runs is None else _present(runs):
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
    if (frame["data"] == "MNIST sample").any():
        lines.append("Trained on the MNIST sample (6,000 training and 1,000 test images), not the full set.")
    if lines:
        print("", *lines, sep="\n")


def _present(frame: "pandas.DataFrame") -> list[dict[Any, Any]]:
    return [row.dropna().to_dict() for _, row in frame.astype(object).iterrows()]
