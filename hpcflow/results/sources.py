"""A worker's readings: from the best source that has each metric, across the attempts that make up its training."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import re2
from pydantic_core import from_json

from hpcflow.findings import refusing
from hpcflow.results import bars, printed, script_logs
from hpcflow.results.reading import POSITIONS, Gaps, Reading, Source
from hpcflow.runs.folder import Attempt, number, read_json
from hpcflow.worker.format import limits, records

MOST_NAMES = 500
_BLOCK_BYTES = 2**16
_NOT_FINITE = re2.compile(rb"(?i)nan|inf(?:[^a-z]|inity|$)")


@dataclass(frozen=True)
class Part:
    """An attempt, up to the last epoch or step that a later one did not do again."""

    attempt: Attempt
    last: tuple[str, int] | None = None


def readings(parts: list[Part], rank: int, guess: bool, gaps: Gaps) -> Iterator[Reading]:
    """With `guess`, a script that has logged nothing through hpcflow has its other logs read."""
    training, spans = 1, dict[str, tuple[int, int]]()  # each name's first and latest epoch
    ended = dict[str, tuple[int, int]]()  # the attempt and the epoch of each name's latest whole epoch
    for part in parts:
        done = {name: latest for name, (_, latest) in spans.items()}
        for reading in _after(done, _of_attempt(part.attempt, rank, guess, gaps)):
            if part.last and (at := reading.position(part.last[0])) is not None and at > part.last[1]:
                continue
            if (epoch := reading.epoch) is not None:
                own = reading.values.keys() - POSITIONS
                goes_back = any(epoch <= spans[name][0] < spans[name][1] for name in own & spans.keys())
                now = part.attempt.number, epoch
                if goes_back or (reading.ends_epoch and any(_repeats(now, ended[name]) for name in own & ended.keys())):
                    training, spans, ended = training + 1, {}, {}
                if reading.ends_epoch:
                    ended |= dict.fromkeys(own, now)
                for name in own:
                    spans[name] = spans[name][0] if name in spans else epoch, epoch
            reading.worker, reading.attempt, reading.training = rank, part.attempt.number, training
            yield reading


def _repeats(now: tuple[int, int], before: tuple[int, int]) -> bool:
    """Each is an attempt and an epoch. A later attempt may do an epoch of the same training again."""
    return now <= before or now[1] == 1


def _after(done: dict[str, int], found: Iterator[Reading]) -> Iterator[Reading]:
    """A table that each attempt appends to starts with the epochs that those before it have done."""
    for reading in found:
        if done and reading.source == "table" and reading.step is None and (epoch := reading.epoch) is not None:
            if any(epoch <= done[name] for name in reading.values.keys() & done.keys()):
                continue
            done = {name: latest for name, latest in done.items() if name not in reading.values}
        yield reading


def _of_attempt(attempt: Attempt, rank: int, guess: bool, gaps: Gaps) -> Iterator[Reading]:
    worker, seen, by_epoch, by_itself = attempt.worker(rank), set[str](), False, False
    with refusing("run"):
        fits = bars.Fits()
        for source in _sources(worker, guess, gaps, fits):
            taken, epochs_taken = seen - set(POSITIONS), by_epoch
            for reading in source:
                by_itself = by_itself or reading.source == "logged"
                if reading.source != "printed":
                    fits.add(reading)
                if taken or not reading.values.keys() <= seen:
                    reading.values = _new(reading, taken, seen, gaps)
                    if taken and not reading.values.keys() - POSITIONS:
                        continue
                if epochs_taken:  # Two sources need not count epochs alike.
                    reading.values.pop("epoch", None)
                by_epoch = by_epoch or "epoch" in reading.values
                yield reading
            if by_itself:
                return


def _new(reading: Reading, taken: set[str], seen: set[str], gaps: Gaps) -> dict[str, float]:
    """A line may hold a name that is printed only once, such as a file's, and there may be millions of those."""
    values = {name: value for name, value in reading.values.items() if name not in taken}
    if reading.source == "printed" and len(seen) >= MOST_NAMES and not values.keys() <= seen.union(POSITIONS):
        gaps.too_many_names = True
        return {name: value for name, value in values.items() if name in seen or name in POSITIONS}
    gaps.untold_bars |= reading.source == "printed" and any(map(bars.is_untold, values))
    seen.update(values)
    return values


def _sources(worker: Path, guess: bool, gaps: Gaps, fits: bars.Fits) -> Iterator[Iterable[Reading]]:
    yield _logged(worker / records.METRICS, gaps)
    if guess:
        files = script_logs.files_in(worker)
        yield script_logs.from_events(files)
        yield script_logs.from_tables(files, (read_json(worker / records.STATUS) or {}).get("state") == "completed")
        yield printed.from_output(worker / records.STDOUT, is_stderr=False, fits=fits)
        yield printed.from_output(worker / records.STDERR, is_stderr=True)


def _logged(path: Path, gaps: Gaps) -> Iterator[Reading]:
    for record in records.json_lines(path):
        if record is None:
            gaps.damaged_lines += 1
        else:
            source: Source = "fit" if records.UNASKED in record else "logged"
            # Only hpcflow's callback and its workloads time an epoch, and they do so once.
            yield Reading(numbers(record), source, number(record, "time"), ends_epoch="epoch_seconds" in record)


def numbers(record: dict[str, Any]) -> dict[str, float]:
    return {
        "time" if name == records.OWN_TIME else name: value
        for name, value in record.items()
        if name != "time" and (isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63))
    }


def last_logged(worker: Path) -> dict[str, float] | None:
    """A short cut, with many lines in each call of the parser. None where `readings` has more to tell."""
    last: dict[str, Any] = {}
    try:
        with refusing("run"), limits.RECORDS.check(worker / records.METRICS).open("rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline(limits.LINE_BYTES):
                for record in from_json(b"[%s]" % block.rstrip().replace(b"\n", b",")):
                    last |= record
    except (OSError, ValueError, TypeError):
        return None
    values = numbers(last)
    is_all = values and len(values) == len(last.keys() - {"time"}) and all(map(math.isfinite, values.values()))
    return values if is_all else None


def mentions_nan(parts: list[Part], rank: int) -> bool:
    """Or infinity. To search a long log for the words takes a fraction of the time that reading its figures does."""
    for path in (path for part in parts for path in script_logs.files_in(part.attempt.worker(rank))):
        if "tfevents" in path.name:
            return True
        if path.name in (records.METRICS, records.STDOUT, records.STDERR) or path.suffix in script_logs.TABLES:
            with refusing("run"), limits.LOG.check(path).open("rb") as file:
                while block := file.read(_BLOCK_BYTES) + file.readline(limits.LINE_BYTES):
                    if _NOT_FINITE.search(block):
                        return True
    return False


def chain(attempts: list[Attempt], guess: bool) -> list[Part]:
    """The last attempt, after those that it went on from."""
    if len(attempts) < 2:
        return [Part(attempt) for attempt in attempts]
    trainings = [read_json(attempt.worker(0) / records.TRAINING) or {} for attempt in attempts]
    if trainings[-1].get("checkpoint") is None:
        return _by_positions(attempts, guess)
    parts: list[Part] = []
    kept: int | None = None
    for attempt, training in zip(attempts[::-1], trainings[::-1], strict=True):
        if training.get("checkpoint") != trainings[-1]["checkpoint"]:
            continue
        parts.append(Part(attempt, None if kept is None else ("epoch", kept)))
        resumed = training.get("resumed_from_epoch")
        if isinstance(resumed, int):
            kept = resumed if kept is None else min(kept, resumed)
        if not kept and (len(parts) == 1 or isinstance(resumed, int)):
            break
    return parts[::-1]


def _by_positions(attempts: list[Attempt], guess: bool) -> list[Part]:
    """A script that keeps its own checkpoints has gone on if it starts at a later epoch or step than before."""
    parts, later = [Part(attempts[-1])], _start(attempts[-1], guess)
    for attempt in attempts[-2::-1]:
        if later and (start := _start(attempt, guess)):
            finest_first = (name for name in ("step", "epoch") if name in start and start[name] < later.get(name, -1))
            if name := next(finest_first, None):
                parts.append(Part(attempt, (name, later[name] - 1)))
                later = start
    return parts[::-1]


def _start(attempt: Attempt, guess: bool) -> dict[str, int]:
    for reading in _of_attempt(attempt, 0, guess, Gaps()):
        if start := {name: at for name in POSITIONS if (at := reading.position(name)) is not None}:
            return start
    return {}
