"""The points of a sweep: from a grid, a table, or each row of a table crossed with a grid."""

import collections
import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hpcflow.findings import InputError
from hpcflow.text_files import read_text

MOST_POINTS = 1000  # Slurm's default MaxArraySize is 1,001.
Point = dict[str, str]
_NUMBER = r"-?\d*\.?\d+([eE][-+]?\d+)?"
_NAME = re.compile(r"(?:--)?(\+{0,2}[A-Za-z][\w./@-]*)", re.ASCII)  # Hydra's may be +name, or group/name.


def parse_grid(entries: Sequence[str]) -> dict[str, list[str]]:
    """From `lr=0.1,0.01`."""
    grid: dict[str, list[str]] = {}
    for name, equals, values in (entry.partition("=") for entry in entries):
        if not equals:
            raise InputError("sweep", f"--grid {name} has no values", "write it as --grid lr=0.1,0.01")
        grid.setdefault(name.strip(), []).extend(value.strip() for value in values.split(",") if value.strip())
    return grid


def points(rows: Sequence[Mapping[str, object]], grid: Mapping[str, Iterable[object]]) -> list[Point]:
    axes = {
        _name(name): [str(value) for value in ([values] if isinstance(values, str) else values)]
        for name, values in grid.items()
    }
    table = [{_name(name): "" if value is None else str(value) for name, value in row.items()} for row in rows]
    if empty := [name for name, values in axes.items() if not values]:
        raise InputError("sweep", f"the grid has no value for {empty[0]}", "give it one, or leave it out")
    if both := [name for row in table for name in row if name in axes]:
        raise InputError("sweep", f"{both[0]} is in both --settings and --grid", "remove it from one of them")
    if not (table or axes):
        raise InputError("sweep", "there is nothing to sweep over", "add --grid lr=0.1,0.01, or --settings FILE.csv")
    if (count := max(len(table), 1) * math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(
            "sweep", f"the sweep has {count:,} points, but the limit is {MOST_POINTS:,}", "split the sweep"
        )
    crossed = list(itertools.product(*axes.values()))
    return [row | dict(zip(axes, values, strict=True)) for row in table or [{}] for values in crossed]


def with_point(arguments: Sequence[str], point: Point, assignments: bool) -> tuple[str, ...]:
    """As --NAME VALUE, or for `assignments` as NAME=VALUE, or where an argument is {NAME} or ends in ={NAME}.

    An empty value leaves its argument out.
    """
    words, placed = [], set()
    for word in arguments:
        match = re.fullmatch(r"(?s)(.*=)?\{([^{}]+)\}", word)
        if match and match[2] in point:
            placed.add(match[2])
            words += [f"{match[1] or ''}{point[match[2]]}"] if point[match[2]] else []
        else:
            words.append(word)
    for name, value in point.items():
        if value and name not in placed:
            flag = f"--{name}"
            words += [f"{name}={value}"] if assignments else [f"{flag}={value}"] if value[0] == "-" else [flag, value]
    return tuple(words)


def _name(typed: str) -> str:
    if match := _NAME.fullmatch(str(typed).strip()):
        return match[1]
    raise InputError("sweep", f"{typed!r} cannot be the name of an option", "name it as your script does, such as lr")


def read_table(path: Path) -> list[Point]:
    """A CSV as spreadsheets save it: any usual separator, blank rows and columns, and titles above the names."""
    text = read_text(path)
    try:
        readings = {separator: _rows(text, separator) for separator in ",;\t|"}
    except csv.Error as failure:
        raise InputError("sweep", f"{path} is not a CSV file: {failure}", "save it as CSV") from None
    tables = {separator: _from_header(rows) for separator, rows in readings.items()}
    separator = max(tables, key=lambda mark: len([name for name in tables[mark][0][1] if name]) if tables[mark] else 0)
    if len(tables[separator]) < 2:
        fix = "put the option names, such as lr,batch-size, on one line. Then add one line for each point"
        raise InputError("sweep", f"{path} has no line of option names with settings under it", fix)
    (_, header), *body = tables[separator]
    names = [_name(name) if name else "" for name in header]
    if twice := [name for name, count in collections.Counter(names).items() if name and count > 1]:
        raise InputError("sweep", f"{path} has two columns called {twice[0]}", "remove one")
    if len(body) > 2 * MOST_POINTS:  # Its line of names may be repeated.
        raise InputError(
            "sweep", f"the file has {len(body):,} points, but the limit is {MOST_POINTS:,}", "split the sweep"
        )
    result = []
    numeric = {column for _, cells in body for column, cell in enumerate(cells) if re.fullmatch(_NUMBER, cell)}
    for line, cells in body:
        pairs = list(itertools.zip_longest(names, cells, fillvalue=""))
        if any(cell and not name for name, cell in pairs):
            raise InputError(
                "sweep", f"{path}, line {line}: a value has no column name", "name the column, or quote the value"
            )
        if len(cells) < len(names) and names[len(cells)]:
            raise InputError(
                "sweep", f"{path}, line {line}: there are fewer values than columns", "complete or remove it"
            )
        for column, cell in enumerate(cells):
            if flaw := _flaw(cell, column in numeric, separator):
                raise InputError("sweep", f"{path}, line {line}: {cell!r} {flaw[0]}", flaw[1])
        if cells != header:
            result.append({name: cell for name, cell in pairs if name})
    return result


def _flaw(cell: str, among_numbers: bool, separator: str) -> tuple[str, str] | None:
    """What a spreadsheet leaves that the script would take for a value, with the fix."""
    if re.fullmatch(r"#[A-Z][A-Z0-9/]*[!?]|#N/A", cell) or not cell.isprintable():
        return "is a spreadsheet error or contains a control character", "type the value again"
    if among_numbers and re.fullmatch(r"-+|[(\[][^\d]*[)\]]", cell):
        return "is not a number, unlike its column", "remove any row of units. To omit an option, leave its cell empty"
    thousands = among_numbers and re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", cell)
    if thousands or (separator != "," and re.fullmatch(r"-?\d+,\d+([eE]-?\d+)?", cell)):
        return "may be a number or a list", "write numbers as 0.1 and 2048. For lists, separate the columns with commas"
    return None


def _rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [(line, cells) for line, cells in rows if any(cells) and not re.match(r"#(?![A-Z])", cells[0])]


def _from_header(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """From the first line that holds only names, and is not narrower than the next."""

    def width(cells: list[str]) -> int:
        return len([cell for cell in cells if cell])

    for index, ((_, cells), (_, following)) in enumerate(itertools.pairwise(rows)):
        if all(_NAME.fullmatch(cell) for cell in cells if cell) and width(cells) >= width(following):
            return rows[index:]
    return []
