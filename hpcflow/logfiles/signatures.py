"""signatures.toml and causes.toml, as values."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import re2

# What mpirun --tag-output, horovodrun, srun --label and our own supervisor put before a rank's line.
LABEL = r"(?:\[(?:\d+,|rank)?(\d+)\](?:<std...>:|: )| *(\d+): |hpcflow: worker (\d+) failed: )"


@dataclass(frozen=True)
class Cause:
    name: str
    order: int
    says: str
    fix: str
    explains: str | None = None
    after_modules: bool = False
    outside: bool = False
    of_job: bool = False


@dataclass(frozen=True)
class Signature:
    role: str
    cause: str | None = None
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

    def __getitem__(self, index: int) -> Any:
        if index not in self._compiled:
            self._compiled[index] = re2.compile(self._sources[index], self._options)
        return self._compiled[index]


def _expanded(pattern: str) -> str:
    label = LABEL.replace(r"(\d+)", r"\d+") + "?"
    return "(?m)" + str(re2.sub(r"(^|[|)])\^", lambda match: f"{match[1]}^{label}", pattern)).replace("{label}", label)


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@functools.cache
def causes() -> dict[str, Cause]:
    return {name: Cause(name, order, **row) for order, (name, row) in enumerate(_read("causes.toml").items())}


@functools.cache
def signatures() -> tuple[list[Signature], Patterns]:
    """The patterns of the signatures, and after them those of the facts."""
    table = _read("signatures.toml")
    rows = [(row.pop("patterns"), Signature(**row)) for row in table["signature"]]
    patterns = [pattern for own, _ in rows for pattern in own]
    return [signature for own, signature in rows for _ in own], Patterns(patterns + table["facts"]["patterns"])
