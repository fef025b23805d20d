"""Reads what a worker logged, across the attempts that make up one training."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from hpcflow.findings import refusing
from hpcflow.results import script_logs
from hpcflow.runs.folder import Attempt, read_json
from hpcflow.worker.format import limits, records

_BLOCK_BYTES = 2**16
_CHART_POINTS = 600
Record = dict[str, Any]


@dataclass
class History:
    last: dict[str, float] = field(default_factory=dict)
    epochs: dict[int, dict[str, float]] = field(default_factory=dict)
    damaged_lines: int = 0


def history(attempts: list[Attempt], rank: int, guess: bool, by_epoch: bool = False) -> History:
    """With `guess`, a worker that logged nothing through hpcflow has its other logs read."""
    result = History()
    for attempt, last_epoch in _chain(attempts):
        path = attempt.worker(rank) / records.METRICS
        if not by_epoch and last_epoch is None and (quickly := _last_values(path)) is not None:
            result.last.update(quickly)
            continue
        for record in logged(attempt.worker(rank), guess):
            if record is None:
                result.damaged_lines += 1
                continue
            values = numbers(record)
            epoch = values.get("epoch")
            if isinstance(epoch, int):
                if last_epoch is not None and epoch > last_epoch:
                    continue
                if by_epoch:
                    result.epochs.setdefault(epoch, {}).update(values)
            result.last.update(values)
    return result


def _last_values(path: Path) -> dict[str, float] | None:
    """Many lines in each call of the parser. None if the file is missing, has a damaged line or is not all there is."""
    last: Record = {}
    try:
        with refusing("run"), limits.RECORDS.check(path).open("rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline(limits.LINE_BYTES):
                for record in from_json(b"[%s]" % block.rstrip().replace(b"\n", b",")):
                    last |= record
    except (OSError, ValueError, TypeError):
        return None
    return None if records.UNASKED in last else numbers(last)


def logged(worker: Path, guess: bool) -> Iterable[Record | None]:
    """A script that has logged nothing itself has its other logs read. Under --resumable, its epochs are known."""
    path, by_itself, epochs_known = worker / records.METRICS, False, False
    for record in json_lines(path):
        epochs_known = True
        by_itself = by_itself or record is None or records.UNASKED not in record
        yield record
    if guess and not by_itself and (epochs_known or not path.exists()):
        yield from (record for record in script_logs.records_of(worker) if not (epochs_known and "epoch" in record))


def numbers(record: Record) -> dict[str, float]:
    return {name: value for name, value in record.items() if isinstance(value, int | float) and name != "time"}


def thinned(many: Iterable[Record | None]) -> list[Record]:
    """Evenly, to as many as a chart can show. Each gets its place among all as `record`."""
    kept: list[Record] = []
    stride = 1
    for index, record in enumerate(filter(None, many)):
        if index % stride == 0:
            kept.append(numbers(record) | {"time": record.get("time"), "record": index + 1})
        if len(kept) > _CHART_POINTS:
            kept, stride = kept[::2], stride * 2
    return kept


def _chain(attempts: list[Attempt]) -> list[tuple[Attempt, int | None]]:
    """The last attempt, after those that it resumed from, each with the last of its epochs that was kept."""
    chain: list[tuple[Attempt, int | None]] = []
    kept: int | None = None
    if len(attempts) == 1:  # The usual case, which need not read a file again for every rank.
        return [(attempts[0], None)]
    for attempt in reversed(attempts):
        training = read_json(attempt.worker(0) / records.TRAINING) or {}
        if not chain:
            checkpoint = training.get("checkpoint")
        elif training.get("checkpoint") != checkpoint:
            continue
        chain.append((attempt, kept))
        resumed = training.get("resumed_from_epoch")
        if isinstance(resumed, int):
            kept = resumed if kept is None else min(kept, resumed)
        if not kept and (len(chain) == 1 or isinstance(resumed, int)):
            break
    return chain[::-1]


def json_lines(path: Path) -> Iterator[Record | None]:
    with refusing("run"):
        yield from records.json_lines(path)
