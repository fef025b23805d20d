"""Metrics in the files of a script that knows nothing of hpcflow: TensorBoard's events, and CSV logs."""

import csv
import itertools
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from hpcflow.results import names
from hpcflow.results.reading import POSITIONS, Reading
from hpcflow.worker.format import limits

TABLES = (".csv", ".tsv", ".log")
_EVENT_LIMIT_BYTES = 2**26
_NUMBER = re.compile(r"(?i)\s*[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)\s*")
_POSITION = re.compile(r'(?i)(?:^|([,;|\t ]))"?(?:epoch|step)"?(?:([,;|\t ])|\s*$)')
_HEADING = re.compile(r"[^\W\d][^:=]*|")
_TITLE_LINES = 3


def files_in(worker: Path) -> list[Path]:
    """In the order in which the script opened them, which their folders' numbers keep."""
    found = [Path(folder, name) for folder, _, files in os.walk(worker) for name in files if not name.startswith(".")]
    found = [path for path in found if os.path.isfile(path)]  # A script may leave a pipe or a broken link.
    return sorted(found, key=lambda path: _by_numbers(str(path)))


def _by_numbers(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def from_events(files: list[Path]) -> Iterator[Reading]:
    paths = sorted((path for path in files if "tfevents" in path.name), key=_opened_at)
    others = {path.parent.name for path in paths} - names.TRAINING - names.HELD_OUT
    for path in paths:
        folder = path.parent.name
        yield from _events(path, f"{folder}/" if len(others) > 1 and folder in others else _prefix(folder))


def _opened_at(path: Path) -> str:
    """The name has the second, and ends with a count of the files that the process has opened."""
    return _by_numbers(path.name.partition("tfevents.")[2])


def _prefix(name: str) -> str:
    """Training and validation write the same names, in folders or files that are called after them."""
    words = names.words(name)
    part = next((word for word in words if word in names.HELD_OUT), None) if names.TRAINING.isdisjoint(words) else None
    return "" if part is None else "val_" if part.startswith("val") else f"{part}_"


def _events(path: Path, prefix: str) -> Iterator[Reading]:
    from google.protobuf.message import DecodeError

    from hpcflow.results.event_format import Event, first_number

    scalars = set[str]()  # TensorFlow 1's writer says only once what kind a tag is.
    with limits.RECORDS.check(path).open("rb") as file:
        # A record is a length, a checksum, the event and another checksum. A killed writer leaves half of one.
        while len(header := file.read(12)) == 12 and (length := struct.unpack("<Q4x", header)[0]) < _EVENT_LIMIT_BYTES:
            try:
                event = Event.FromString(file.read(length + 4)[:length])
            except DecodeError:
                return
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name == "scalars":
                    scalars.add(value.tag)
                if not isinstance(value.tag, str):  # Protobuf gives bytes for a damaged name.
                    return
                if value.HasField("simple_value"):
                    number = value.simple_value
                elif value.tag not in scalars or (number := first_number(value.tensor)) is None:
                    continue
                if value.tag.startswith("epoch_") and _is_kerass(path):  # It counts from 0.
                    values = {"epoch": event.step + 1, prefix + value.tag.removeprefix("epoch_"): number}
                elif value.tag.endswith("_vs_iterations") or value.tag in POSITIONS:
                    continue
                else:
                    values = {"step": event.step, prefix + value.tag: number}
                yield Reading(values, "events", event.wall_time, ends_epoch="epoch" in values)


def _is_kerass(path: Path) -> bool:
    """Before TensorFlow 2, Keras had no folders of its own, and its files did not end in .v2."""
    return path.parent.name in ("train", "validation") or path.suffix != ".v2"


def from_tables(files: list[Path], completed: bool) -> Iterator[Reading]:
    for path in files:
        if path.suffix in TABLES:
            yield from _table(path, completed)


def _table(path: Path, completed: bool) -> Iterator[Reading]:
    """One that has a column for the epoch or the step."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = (line for line in iter(lambda: file.readline(limits.LINE_BYTES), "") if line.strip())
        header = next(filter(None, map(_header, itertools.islice(lines, 1 + _TITLE_LINES))), None)
        if header is None:
            return
        columns, separator, like_keras = header
        time, prefix, shift = limits.RECORDS.check(path).stat().st_mtime, _prefix(path.stem), None
        is_of_short_fits = like_keras and "step" not in columns and _has_only_epoch_0(path, separator)
        columns = [name if name in POSITIONS or names.is_held_out(name) else name and prefix + name for name in columns]
        try:
            # Until the worker has completed, a last line without its end may stop in the middle of a number.
            for row in csv.reader((line for line in lines if completed or line[-1] in "\r\n"), delimiter=separator):
                pairs = zip(columns, row, strict=True) if len(row) == len(columns) else ()
                cells = ((name, text.replace(",", ".") if separator == ";" else text) for name, text in pairs)
                reading = Reading({n: float(text) for n, text in cells if n and _NUMBER.fullmatch(text)}, "table", time)
                if (epoch := reading.epoch) is not None:
                    # Keras counts from 0, also in a log that starts at a later `initial_epoch`.
                    shift = int(epoch == 0 or (epoch > 1 and like_keras)) if shift is None else shift
                    reading.values["epoch"] = epoch + shift
                    reading.ends_epoch = is_of_short_fits
                if epoch is not None or reading.step is not None:
                    yield reading
        except csv.Error:
            return


def _has_only_epoch_0(path: Path, separator: str) -> bool:
    """As CSVLogger leaves it when it appends for each `fit(epochs=1)`. Other tables may have a row for each batch."""
    with path.open(encoding="utf-8", errors="replace") as file:
        rows = itertools.islice(iter(lambda: file.readline(limits.LINE_BYTES), ""), 1, None)
        return all(row.startswith(f"0{separator}") for row in rows)


def _header(line: str) -> tuple[list[str], str, bool] | None:
    """The columns, their separator, and whether it is as Keras's CSVLogger writes it."""
    found = _POSITION.search(line[:10_000])
    separator = found and next((one for one in "\t;,| " if one in line.strip()), None)
    if not separator:
        return None
    columns = [name.strip().strip('"') for name in line.rstrip("\r\n").split(separator)]
    columns = [name.lower() if name.lower() in POSITIONS else name for name in columns]
    if set(POSITIONS).isdisjoint(columns) or not all(map(_HEADING.fullmatch, columns)):
        return None
    return columns, separator, line.endswith("\r\n") and columns[0] == "epoch" and columns[1:] == sorted(columns[1:])
