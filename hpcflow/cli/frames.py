"""Prints summaries and other frames, for people, spreadsheets and programs."""

import math
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from hpcflow.api import PathLike
from hpcflow.api.summary import Direction, Line, Row, Summary, Table, for_a_spreadsheet, present, summarised, use_of
from hpcflow.cli.tables import print_table

if TYPE_CHECKING:
    import pandas

_HEADINGS = {"examples_per_second": "examples/s", "peak_memory_mib": "peak MiB", "exit_code": "exit"}
_HEADINGS |= {"cpu_utilisation": "CPU", "gpu_utilisation": "GPU"}
_DIGITS = {"examples_per_second": ",.0f", "seconds": ",.1f", "epoch_seconds": ",.1f"}
_DIGITS |= {"cpu_utilisation": ".0%", "gpu_utilisation": ".0%", "efficiency": ".0%", "speedup": ".2f"}
_DIGITS |= dict.fromkeys(["core_hours", "gpu_hours", "cost"], ",.4g")
# A table for people leaves these of hpcflow's own to its footnotes, or to CSV and JSON.
_DETAILS = {"time", "workload", "attempt", "data", "gpu_memory_mib", "slowest_worker", "slowest_vs_median"}
_DETAILS |= {"queue_seconds", "job_seconds", "advice", "note", "core_hours", "gpu_hours", "cost", "cost_unit"}
_DETAILS |= {"not_finite", "ranked_by"}
_DETAILS_OF_WORKLOADS = {"learning_rate", "examples", "epoch_seconds", "test_loss", "test_examples"}


def print_summary(
    runs: Sequence[PathLike],
    by: str,
    format: str = "table",
    best: str | None = None,
    direction: Direction | None = None,
) -> None:
    summary = summarised(runs, by, best, direction)
    table = summary.table
    if format != "table":
        _print_for_programs(table.frame(), format, table.rows)
    elif not table.lines:
        print("No epoch has finished.")
    else:
        _print_rows(_main_columns(summary), table.rows, {*table.own.values(), "examples_per_second", "epoch_seconds"})
        wholes = summary.by_run() if by == "worker" else None
        if notes := list(_footnotes(summary, wholes)):
            print("", *notes, sep="\n")
        if by in ("worker", "run") and not summary.ranked:
            _print_use([_known(line.own) for line in (wholes or table).lines])


def print_frame(frame: "pandas.DataFrame", format: str, hidden: Container[str] = ()) -> None:
    """One of hpcflow's own figures only. `hidden` columns are left out of a table."""
    if format == "table":
        _print_rows([name for name in frame.columns if name not in hidden], present(frame), frame.columns)
    else:
        _print_for_programs(frame, format)


def _print_for_programs(frame: "pandas.DataFrame", format: str, rows: Sequence[Row] = ()) -> None:
    if format == "json":
        print(frame.to_json(orient="records", indent=2, double_precision=15))
    else:
        for_a_spreadsheet(frame, rows).to_csv(sys.stdout, index=False)


def _main_columns(summary: Summary) -> list[str]:
    table, own = summary.table, set(_DETAILS)
    if len(summary.runs) == 1 or summary.ranked:
        own.add("run")
    if not any(line.own.get("diverged") for line in table.lines):
        own.add("diverged")
    hidden = {table.own.get(name) for name in own}
    if not any(run.folder.plan.task.users_code for run in summary.runs):
        hidden |= {
            table.figures.get(name) for name in _DETAILS_OF_WORKLOADS - {summary.ranked and summary.ranked.metric}
        }
    return [name for name in table.columns if name not in hidden]


def _print_rows(names: list[str], rows: list[Row], ours: Container[str]) -> None:
    """`ours` are the columns whose meaning is known, and so how many digits they need."""
    names = [name for name in names if any(name in row for row in rows)]
    headings = [_HEADINGS.get(name, name) if name in ours else name for name in names]
    forms = {name: (name in ours and _DIGITS.get(name)) or _decimals(row.get(name) for row in rows) for name in names}
    cells = [[_cell(row.get(name), forms[name]) for name in names] for row in rows]
    numeric = [
        heading
        for name, heading in zip(names, headings, strict=True)
        if all(type(row.get(name, 0)) in (int, float) for row in rows)
    ]
    print_table(headings, cells, numeric)


def _decimals(values: Iterable[Any]) -> int:
    """As many as a column needs, up to four."""
    floats = [value for value in values if isinstance(value, float) and math.isfinite(value)]
    return next((count for count in range(4) if all(round(value, count) == value for value in floats)), 4)


def _cell(value: Any, form: str | int) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    if isinstance(form, str) and isinstance(value, int | float):
        return format(value, form)
    if isinstance(value, float):
        return format(value, f".{form}f" if 1e-3 <= abs(value) < 1e9 or not value else ".4g")
    return str(value)


def _footnotes(summary: Summary, wholes: Table | None) -> Iterator[str]:
    if ranked := summary.ranked:
        other = "max" if ranked.direction == "min" else "min"
        by_epoch = any(place.epoch is not None for place in ranked.places)
        when = "at each run's best epoch" if by_epoch else "at the end of each run"
        yield f"The first row has the {ranked}, {when}. For the other direction, add: --direction {other}"
    lines = [line.own for line in summary.table.lines]
    for own in lines:
        if own.get("note"):
            who = [own.get("folder") or own["run"]] if len(summary.runs) > 1 or "worker" not in own else []
            who += [f"worker {own['worker']}"] if "worker" in own else []
            yield f"{', '.join(who)}: {own['note']}"
    yield from map(_in_a_line, wholes.lines if wholes else [])
    if any(own.get("data") == "MNIST sample" for own in lines):
        yield "Trained on the MNIST sample (6,000 training and 1,000 test images), not the full set."


def _in_a_line(line: Line) -> str:
    run, figures = _known(line.own), _known(line.figures)
    parts = [run["state"].replace("_", " "), f"{run['workers']} worker{'s' * (run['workers'] > 1)}"]
    if "failed_worker" in run:
        parts[0] += f" at worker {run['failed_worker']}"
    elif "note" in run:
        parts[0] += f" ({run['note']})"
    if "examples_per_second" in figures:
        parts.append(f"{figures['examples_per_second']:,.0f} examples/s in total")
    if (accuracy := figures.get("test_accuracy")) is not None:
        parts.append(f"test accuracy {accuracy:{'.2%' if 0 <= accuracy <= 1 else 'g'}}")
    return f"{run['run']}: {', '.join(parts)}"


def _known(row: Row) -> Row:
    return {name: value for name, value in row.items() if value is not None}


def _print_use(rows: list[Row]) -> None:
    if line := use_of(rows):
        print(f"{'Total use' if len(rows) > 1 else 'Use'}: {line}")
    advised: dict[str, list[str]] = {}
    for row in (row for row in rows if "advice" in row):
        advised.setdefault(row["advice"], []).append(row["run"])
    for text, names in list(advised.items())[:5]:
        whose = f" for {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1) if len(rows) > 1 else ""
        print(*(f"Advice{whose}: {part}" for part in text.split("; ")), sep="\n")
