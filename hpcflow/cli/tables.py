"""Prints rows of text."""

import json
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(Text(heading), justify="right" if heading in numeric else "left", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    # Wider than any table, since a cut number is worse than a wrapped line.
    Console(width=10_000).print(table)


def print_listing(rows: list[dict[str, Any]], as_json: bool, nothing: str) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        cells = [[", ".join(one) if isinstance(one, list) else str(one or "-") for one in row.values()] for row in rows]
        print_table(list(rows[0]), cells)
    else:
        print(nothing)


def size_in_words(size: float) -> str:
    unit = next((power for power in (3, 2, 1) if size >= 1000**power), 0)
    return f"{size / 1000**unit:,.{1 if unit == 3 else 0}f} {['B', 'kB', 'MB', 'GB'][unit]}"
