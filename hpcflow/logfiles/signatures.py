"""The tables in messages/ and causes.toml, as values.

A row of messages/ says what a line of a log means. The first row that matches a line owns it. Patterns are RE2's, and a
leading ^ stands after any indent, rank label, time stamp or logger's prefix.

    role       the line
    harmless   looks alarming, and is not
    note       is neither alarming nor a sign of progress
    fatal      names what ended the job
    exception  is a Python exception, which counts unless training goes on
    clue       names a fault that a job can survive, and counts unless training goes on
    cpu        shows TensorFlow giving up on the GPU
    vague      names a likely cause, for want of anything better
    aside      is no fault, but names the cause of a later line that its cause explains
    echo       shows that the job failed, and not why
    alarm      is an error that we do not know, and counts unless training goes on
    progress   shows training going on
    end        says that the script got to its end, which a shell script does after any error
    gpu        shows TensorFlow taking a GPU
    banner     is printed as TensorFlow starts
    start      begins an attempt, so that all before it is history
"""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import re2

from hpcflow.logfiles.prefixes import PREFIX
from hpcflow.logfiles.tracebacks import OPENING

# From the particular to the general, since the first row that matches counts.
_SUBJECTS = ("routine", "slurm", "limits", "gpu", "ranks", "files", "shell", "packages", "python", "signs")


@dataclass(frozen=True)
class Cause:
    name: str
    order: int
    says: str
    fix: str
    explains: str | None = None
    undone_by: str | None = None
    after_modules: str | None = None
    after_failures: bool = False
    outside: bool = False
    of_job: bool = False


@dataclass(frozen=True)
class Signature:
    role: str
    cause: str | None = None
    says: str | None = None  # in place of the cause's own words
    fix: str | None = None  # in place of the cause's own fix
    general: bool = False  # another line of the same cause may say more
    ends: bool = False  # vague, but the process did not survive it
    raised: bool = False  # an alarm that owns an exception, so that the code is not blamed for it
    if_first: bool = False  # counts only as the first sign of failure
    in_code: str | None = None  # owns only the end of a traceback whose source line matches this
    in_library: bool = False  # owns only the end of a traceback that was raised in an installed package
    peer: bool = False  # what a rank says when another has died
    allowed: bool = False  # a fallback to the CPU that the user has agreed to


class Patterns:
    """Many patterns, tried in one pass whose time is linear whatever the text holds."""

    def __init__(self, patterns: list[str]) -> None:
        self._options = re2.Options()
        self._options.encoding = re2.Options.Encoding.LATIN1  # Any bytes are text in it.
        self._options.max_mem = 2**25
        self._sources = [_expanded(pattern).encode() for pattern in patterns]
        self._compiled: dict[int, Any] = {}
        self._set = re2.Set.SearchSet(self._options)
        for source in self._sources:
            self._set.Add(source)
        self._set.Compile()

    def matching(self, text: bytes) -> list[int]:
        return sorted(self._set.Match(text) or ())

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: int) -> Any:
        if index not in self._compiled:
            self._compiled[index] = re2.compile(self._sources[index], self._options)
        return self._compiled[index]


def _expanded(pattern: str) -> str:
    return "(?m)" + str(re2.sub(r"(^|[|)]|\(\?:)\^", lambda match: f"{match[1]}^{PREFIX}", pattern))


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / name).read_text(encoding="utf-8"))


@functools.cache
def causes() -> dict[str, Cause]:
    return {name: Cause(name, order, **row) for order, (name, row) in enumerate(_read("causes.toml").items())}


@functools.cache
def signatures() -> tuple[list[Signature], Patterns]:
    """The patterns of the signatures, then those of the facts, and last that of a traceback's opening."""
    table = [row for subject in _SUBJECTS for row in _read(f"messages/{subject}.toml")["signature"]]
    rows = [(row.pop("patterns"), Signature(**row)) for row in table]
    patterns = [pattern for own, _ in rows for pattern in own] + _read("messages/facts.toml")["patterns"] + [OPENING]
    return [signature for own, signature in rows for _ in own], Patterns(patterns)
