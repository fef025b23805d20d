"""Metrics from a script that knows nothing of hpcflow: TensorBoard events, else a CSV log, else its printed lines."""

import csv
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpcflow.findings import refusing
from hpcflow.logfiles.tail import Tail, as_last_drawn
from hpcflow.worker.format import limits, records

Record = dict[str, Any]

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|nan|inf)"
_END = r"(?=%?(?:[\s,;|)\]]|$))"
_EPOCH = re.compile(r"(?i)\bepoch\b[\s:=#\[]*(\d{1,9})(?![.\d])")
_ASSIGNED = re.compile(rf"(?<![\w./-])([A-Za-z]\w{{0,40}})\s*=\s*({_NUMBER}){_END}")
_LABELLED = re.compile(rf"(?<![\w./-])([A-Za-z]\w{{0,40}}):\s*({_NUMBER}){_END}")
_ALONE = re.compile(rf"\s*([A-Za-z]\w{{0,30}}(?: \w{{1,30}})?):\s*({_NUMBER})%?\s*")
_KERAS_BAR = re.compile(r"\s*\d+/(?:\d+|Unknown) .* - \w+: ")
_EVENT_LIMIT_BYTES = 2**26


@refusing("run")
def records_of(worker: Path) -> list[Record]:
    files = sorted(Path(folder, name) for folder, _, names in os.walk(worker) for name in names)
    events = [record for path in files if "tfevents" in path.name for record in _from_events(path)]
    tables = (record for path in files if path.suffix in (".csv", ".tsv", ".log") for record in _from_csv(path))
    return events or list(tables) or _from_output(worker)


def _from_events(path: Path) -> Iterator[Record]:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    prefix = "val_" if path.parent.name == "validation" else ""
    with limits.RECORDS.check(path).open("rb") as file:
        # A record is a length, a checksum, the event and another checksum. A killed writer leaves half of one.
        while len(header := file.read(12)) == 12 and (length := struct.unpack("<Q4x", header)[0]) < _EVENT_LIMIT_BYTES:
            try:
                event = Event.FromString(file.read(length + 4)[:length])
            except DecodeError:
                return
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    number = value.simple_value
                elif value.metadata.plugin_data.plugin_name == "scalars":
                    number = float(make_ndarray(value.tensor).flat[0])
                else:
                    continue
                if value.tag.startswith("epoch_"):  # Keras's, which counts from 0.
                    yield {"epoch": event.step + 1, prefix + value.tag.removeprefix("epoch_"): number}
                elif not value.tag.endswith("_vs_iterations"):
                    yield {prefix + value.tag: number}


def _from_csv(path: Path) -> Iterator[Record]:
    """As Keras's CSVLogger writes it, with whatever separator it was given."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header = re.match(r"epoch(\W)", file.read(6))
        file.seek(0)
        if header:
            limits.RECORDS.check(path)
        try:
            for row in csv.DictReader(file, delimiter=header[1]) if header else []:
                numbers = {
                    name: float(text) for name, text in row.items() if name and re.fullmatch(_NUMBER, text or "")
                }
                if row["epoch"].isdecimal():
                    yield numbers | {"epoch": int(row["epoch"]) + 1}
        except (csv.Error, ValueError):
            return


def _from_output(worker: Path) -> list[Record]:
    # `logging` writes to stderr, among much of TensorFlow's own that merely looks like metrics.
    return list(_from_lines(worker / records.STDOUT, False)) or list(_from_lines(worker / records.STDERR, True))


def _from_lines(path: Path, only_with_epoch: bool) -> Iterator[Record]:
    limits.LOG.check(path)
    tail, announced = Tail(), None
    while block := tail.new_lines(path, to_the_end=True):
        for line in (line[:2000] for line in as_last_drawn(block).split("\n")):
            epoch, keras = _EPOCH.search(line), _KERAS_BAR.match(line)
            if only_with_epoch and not epoch:
                continue
            pairs = _ASSIGNED.findall(line) + (_LABELLED.findall(line) if epoch or keras else [])
            pairs = pairs or [match.groups() for match in [_ALONE.fullmatch(line)] if match]
            values: Record = {name.lower().replace(" ", "_"): float(text) for name, text in pairs}
            for name in ("epoch", "eta"):
                values.pop(name, None)
            if epoch and not values:
                announced = int(epoch[1])  # Keras prints the epoch first, and its numbers on the next line.
            elif keras and announced is None:  # A bar outside an epoch is that of `evaluate`.
                yield {f"test_{name}": number for name, number in values.items()}
            elif values:
                number = int(epoch[1]) if epoch else announced
                yield values if number is None else values | {"epoch": number}
                announced = None
