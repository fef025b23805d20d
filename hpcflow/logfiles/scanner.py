"""Reads a log once, and keeps only the lines that signatures match."""

import collections
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from hpcflow.findings import refusing
from hpcflow.logfiles.signatures import LABEL, Signature, signatures
from hpcflow.worker.format import limits

_BLOCK_BYTES = 2**18
_LINE_BYTES = 400  # to either side of a match
# A thousand ranks may repeat one line for hours, so only the first and last matches of each pattern are looked at.
_FIRST_MATCHES, _LAST_MATCHES = 300, 30
_FIRST_EXCEPTIONS = 20_000  # Among them, all but one may be echoes.
_COLOURS = re.compile(rb"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r")) + b"\x7f"
_LABEL = re.compile(LABEL)


@dataclass(frozen=True)
class Hit:
    signature: Signature
    text: str
    log: Path | None = None
    line: int = 0
    worker: int | None = None
    frame: tuple[str, ...] = ()  # for the line that ends a traceback, where it was raised

    @property
    def role(self) -> str:
        return self.signature.role

    @property
    def cause(self) -> str | None:
        return self.signature.cause


@dataclass
class Scan:
    hits: list[Hit] = field(default_factory=list)  # in the log's order
    facts: dict[str, str] = field(default_factory=dict)
    empty: bool = True
    tail: list[str] = field(default_factory=list)  # the last lines that are not known to be harmless


@dataclass(frozen=True)
class _Block:
    text: bytes
    first_line: int


@refusing("why")
def scan(path: Path, only_last_bytes: int | None = None) -> Scan:
    """Raises OSError."""
    with path.open("rb") as file:
        if only_last_bytes:
            file.seek(max(0, path.stat().st_size - only_last_bytes))
        else:
            limits.LOG.check(path)
        scanner = _Scanner(path)
        for block in _blocks(file):
            scanner.read(block)
    return scanner.result()


def scan_if_there(path: Path, only_last_bytes: int | None = None) -> Scan:
    return scan(path, only_last_bytes) if path.is_file() else Scan()


def _blocks(file: IO[bytes]) -> Iterator[_Block]:
    """Whole lines, without colours and control characters."""
    line, rest = 1, b""
    while True:
        fresh = file.read(_BLOCK_BYTES)
        data = rest + fresh
        end = (data.rfind(b"\n") + 1 or len(data) - _LINE_BYTES) if len(fresh) == _BLOCK_BYTES else len(data)
        text, rest = _COLOURS.sub(b"", data[:end]).translate(None, _CONTROLS).replace(b"\r\n", b"\n"), data[end:]
        if text:
            yield _Block(text.removeprefix(b"\xef\xbb\xbf"), line)
        if not fresh:
            return
        line += text.count(b"\n")


class _Scanner:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._signatures, self._patterns = signatures()
        self._hits: dict[tuple[int, int], Hit] = {}
        self._facts: dict[int, dict[str, str]] = {}
        self._looked_at = collections.Counter[int]()
        self._kept = collections.Counter[Signature]()
        self._last_block: dict[int, _Block] = {}
        self._ending = b""

    def read(self, block: _Block) -> None:
        text = block.text.replace(b"\r", b"\n")  # A progress bar's redrawings.
        self._ending = (self._ending + text)[-(2**14) :]
        for index in self._patterns.matching(text):
            if index >= len(self._signatures):
                if index not in self._facts:
                    groups = self._patterns[index].search(text).groupdict()
                    self._facts[index] = {_decoded(name): _decoded(value) for name, value in groups.items()}
            elif self._signatures[index].role != "harmless":
                self._last_block[index] = block
                if (left := self._left(index)) > 0:
                    self._note(index, block, text, list(itertools.islice(self._patterns[index].finditer(text), left)))

    def result(self) -> Scan:
        for index, block in self._last_block.items():
            if self._looked_at[index] >= _FIRST_MATCHES:
                text = block.text.replace(b"\r", b"\n")
                self._note(index, block, text, list(self._patterns[index].finditer(text))[-_LAST_MATCHES:], last=True)
        facts = {name: value for _, found in sorted(self._facts.items(), reverse=True) for name, value in found.items()}
        lines = [line[: 2 * _LINE_BYTES] for line in self._ending.splitlines() if line.strip(b" \t-=*")][-100:]
        tail = [_decoded(line) for line in lines if self._owner(line, None).role not in ("harmless", "banner")]
        return Scan([hit for _, hit in sorted(self._hits.items())], facts, not lines, tail)

    def _left(self, index: int) -> int:
        allowed = _FIRST_EXCEPTIONS if self._signatures[index].cause == "python-exception" else _FIRST_MATCHES
        return allowed - self._looked_at[index]

    def _note(self, index: int, block: _Block, text: bytes, matches: list[Any], last: bool = False) -> None:
        self._looked_at[index] += len(matches)
        number, counted = block.first_line, 0
        for match in matches:
            begin, end = match.span()
            start = text.rfind(b"\n", 0, end) + 1
            number, counted = number + block.text.count(b"\n", counted, start), start
            stop = text.find(b"\n", end, end + _LINE_BYTES)
            line = text[max(start, begin - _LINE_BYTES) : end + _LINE_BYTES if stop < 0 else stop][: 3 * _LINE_BYTES]
            signature = self._owner(line, index)
            frame = tuple(_decoded(part[:_LINE_BYTES]) for part in text[begin:start].splitlines())
            self._kept[signature] += 1
            wanted = signature.role != "harmless" and (last or self._kept[signature] <= 3 * _FIRST_MATCHES)
            if wanted and (frame or (number, start) not in self._hits):
                label = _LABEL.match(shown := _decoded(line))
                worker = int(next(filter(None, label.groups()))[:9]) if label else None
                self._hits[number, start] = Hit(signature, shown, self._path, number, worker, frame)

    def _owner(self, line: bytes, matched: int | None) -> Signature:
        """`matched` may have needed the lines before this one."""
        rows = [index for index in (*self._patterns.matching(line), matched) if index is not None]
        first = min(rows, default=len(self._signatures))
        return self._signatures[first] if first < len(self._signatures) else Signature("")


def _decoded(text: bytes | str) -> str:
    return text if isinstance(text, str) else text.decode(errors="replace").rstrip()
