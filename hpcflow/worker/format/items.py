"""A pool's inputs, and the records of what became of each. The launcher reads them too."""

import csv
import io
from collections import OrderedDict
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional

from hpcflow.worker.format import image_files, records
from hpcflow.worker.format.problem import Problem

INPUTS, ITEMS, FRAME, LABELLED = "inputs.json", "items.jsonl", "items.csv", "labelled"
TODO = "todo.json"  # In a cloud, the launcher says what is left.
COLUMNS = ("state", "worker", "seconds", "time", "error")  # after `input` and the function's own
MOST = 1_000_000
Record = Dict[str, Any]


def listed(source: Path, only_images: bool) -> List[str]:
    """The files below a folder, relative to it, or else the lines of a text file."""
    try:
        if source.is_dir():
            paths = image_files.images_in(source) if only_images else image_files.files_in(source)
            names = [str(path.relative_to(source)) for path in paths]
        elif source.exists() and not source.is_file():
            raise Problem(f"{source} is a pipe or a device, which the job could not read", "save the list in a file")
        elif source.stat().st_size > 2**28:
            raise Problem(f"{source} is larger than the limit of 256 MiB", "check that it is a list of inputs")
        else:
            names = [line.strip() for line in source.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeDecodeError) as failure:
        reason = getattr(failure, "strerror", "it is not UTF-8 text")
        raise Problem(
            f"cannot read {source}: {reason}", "give --inputs a folder, or a file with one input on each line"
        ) from None
    if not 0 < len(names) <= MOST:
        what = "images" if only_images else "inputs"
        raise Problem(f"{source} has {len(names):,} {what}", f"give between 1 and {MOST:,} inputs")
    return list(OrderedDict.fromkeys(names))


def _records(run: Path) -> Iterator[Record]:
    for path in sorted(run.glob(f"attempt_*/worker_*/{ITEMS}"), key=lambda path: (len(path.parts[-3]), path)):
        yield from (record for record in records.json_lines(path) if record and "input" in record)


def stored(path: Path) -> Optional[List[str]]:
    """The names in INPUTS or TODO. A million of them are more than any other JSON file of a run may hold."""
    try:
        return list(records.read_json(path, 2**30)["inputs"]) if path.exists() else None
    except (ValueError, KeyError, TypeError) as failure:
        raise Problem(f"{path} is damaged: {failure}", "delete it, and repeat the command") from None


def latest(run: Path) -> Dict[str, Record]:
    """Over all attempts. What was done once stays done."""
    found: Dict[str, Record] = {}
    for record in _records(run):
        if found.get(record["input"], {}).get("state") != "done":
            found[record["input"]] = record
    return found


def rows(run: Path, over: bool) -> List[Record]:
    """One for each input, in order. Once the job is `over`, nothing is running any more."""
    known = latest(run)
    names = stored(run / INPUTS) or list(known)
    found = [known.get(name, {}) for name in names]
    found = [{"state": "waiting"} if not one or (over and one["state"] == "running") else one for one in found]
    return [
        dict({"input": name}, **one.get("result", {}), **{key: one.get(key) for key in COLUMNS})
        for name, one in zip(names, found)
    ]


def columns_of(table: List[Record]) -> List[str]:
    own = OrderedDict.fromkeys(name for row in table for name in row if name not in COLUMNS)
    return [*own, *COLUMNS]


def write_frame(run: Path) -> None:
    table, text = rows(run, over=True), io.StringIO()
    names = columns_of(table)
    cells: List[List[Any]] = [names, *([row.get(name) for name in names] for row in table)]
    csv.writer(text).writerows([records.defused(cell) for cell in line] for line in cells)
    with records.replacing(run / FRAME) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))
