"""Reads a log once, and keeps only the lines that signatures match."""

import bisect
import collections
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from hpcflow.findings import refusing
from hpcflow.logfiles import tracebacks
from hpcflow.logfiles.prefixes import worker_of
from hpcflow.logfiles.signatures import Signature, signatures
from hpcflow.worker.format import limits

_BLOCK_BYTES = 2**18
_LINE_BYTES = 400  # to either side of a match
# A thousand ranks may repeat one line for hours, so only the first and last matches of each pattern are looked at.
_FIRST_MATCHES, _LAST_MATCHES = 300, 30
_FIRST_EXCEPTIONS = 20_000  # Among them, all but one may be echoes.
_TRACEBACK_LINES = 300_000
_COLOURS = re.compile(rb"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r")) + b"\x7f"
_ESCAPED_TRACEBACK = re.compile(rb"\(most recent call last\):\\n.*")  # on one line, as in JSON
_ORDINARY = Signature("note")
_UNNAMED = Signature("exception", "python-exception", general=True)


@dataclass(frozen=True)
class Hit:
    signature: Signature
    text: str
    log: Path | None = None
    line: int = 0
    worker: int | None = None
    frame: tuple[str, ...] = ()  # for the line that ends a traceback, where it was raised
    exception: str = ""  # for that line, the exception without any prefix
    chained: bool = False  # raised while the exception before it was handled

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

    def drawn(self) -> bytes:
        """As long as the text, with a line for each redrawing of a progress bar and each escaped line."""
        text = self.text.replace(b"\r", b"\n")
        if b"\\" not in text:
            return text
        return _ESCAPED_TRACEBACK.sub(lambda match: match[0].replace(b"\\n", b" \n"), text)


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
        self._opening = len(self._patterns) - 1
        self._tracebacks = tracebacks.Reader()
        self._traceback_lines = 0
        self._unread: collections.deque[_Block] = collections.deque(maxlen=2)  # once there have been too many of those
        self._hits: dict[tracebacks.Position, Hit] = {}
        self._kept: dict[Signature, list[tracebacks.Position]] = collections.defaultdict(list)
        self._facts: dict[int, dict[str, str]] = {}
        self._looked_at = collections.Counter[int]()
        self._last_block: dict[int, tuple[_Block, set[int]]] = {}
        self._ending = b""

    def read(self, block: _Block) -> None:
        text = block.drawn()
        self._ending = (self._ending + text[-(2**14) :])[-(2**14) :]
        matching = self._patterns.matching(text)
        taken: set[int] = set()
        if self._opening in matching or self._tracebacks.busy:
            if self._traceback_lines < _TRACEBACK_LINES:
                taken = self._follow_tracebacks(block, text)
            else:
                self._tracebacks.give_up()
                self._unread.append(block)
        for index in matching:
            if index >= len(self._signatures):
                if index not in self._facts:
                    groups = self._patterns[index].search(text).groupdict()
                    self._facts[index] = {_decoded(name): _decoded(value) for name, value in groups.items()}
            elif self._signatures[index].role not in ("harmless", "note"):
                if (left := self._left(index)) > 0:
                    matches = list(itertools.islice(self._patterns[index].finditer(text), left))
                    self._note(index, block, text, taken, matches)
                if self._left(index) <= 0:
                    self._last_block[index] = block, taken

    def result(self) -> Scan:
        for block in self._unread:
            self._follow_tracebacks(block, block.drawn())
        self._tracebacks.give_up()
        self._keep_exceptions()
        for index, (block, taken) in self._last_block.items():
            text = block.drawn()
            self._note(index, block, text, taken, list(self._patterns[index].finditer(text))[-_LAST_MATCHES:])
        facts = {name: value for _, found in sorted(self._facts.items(), reverse=True) for name, value in found.items()}
        lines = [line[: 2 * _LINE_BYTES] for line in self._ending.splitlines() if line.strip(b" \t-=*")][-100:]
        tail = [_decoded(line) for line in lines if self._owner(line).role not in ("harmless", "banner")]
        return Scan([hit for _, hit in sorted(self._hits.items())], facts, not lines, tail)

    def _left(self, index: int) -> int:
        allowed = _FIRST_EXCEPTIONS if self._signatures[index].cause == "python-exception" else _FIRST_MATCHES
        return allowed - self._looked_at[index]

    def _follow_tracebacks(self, block: _Block, text: bytes) -> set[int]:
        """Returns the starts of the lines that belong to them."""
        taken: set[int] = set()
        start, number, counted = 0, block.first_line, 0
        while start < len(text):
            if not self._tracebacks.busy:
                if not (opening := self._patterns[self._opening].search(text, start)):
                    break
                start = text.rfind(b"\n", 0, opening.start()) + 1
            stop = text.find(b"\n", start) + 1 or len(text)
            number, counted = number + block.text.count(b"\n", counted, start), start
            if self._tracebacks.read(_decoded(text[start : min(stop, start + 3 * _LINE_BYTES)]), (number, start)):
                taken.add(start)
            self._traceback_lines += 1
            start = stop
        self._keep_exceptions()
        return taken

    def _keep_exceptions(self) -> None:
        for one in self._tracebacks.ended():
            rows = self._rows(one.exception.encode())
            signature = next((row for row in rows if _fits(row, one)), _UNNAMED)
            frame = tuple(line[:_LINE_BYTES] for line in (*one.frame, *one.wrapper))
            hit = Hit(signature, one.line, self._path, one.position[0], one.worker, frame, one.exception, one.chained)
            self._keep(one.position, hit)

    def _note(self, index: int, block: _Block, text: bytes, taken: set[int], matches: list[Any]) -> None:
        self._looked_at[index] += len(matches)
        number, counted = block.first_line, 0
        for match in matches:
            begin, end = match.span()
            start = text.rfind(b"\n", 0, end) + 1
            number, counted = number + block.text.count(b"\n", counted, start), start
            if start in taken or (number, start) in self._hits:
                continue
            stop = text.find(b"\n", end, end + _LINE_BYTES)
            line = text[max(start, begin - _LINE_BYTES) : end + _LINE_BYTES if stop < 0 else stop][: 3 * _LINE_BYTES]
            signature, shown = self._owner(line, index), _decoded(line)
            if signature.role not in ("harmless", "note"):
                self._keep((number, start), Hit(signature, shown, self._path, number, worker_of(shown)))

    def _keep(self, position: tracebacks.Position, hit: Hit) -> None:
        """The first and the last of each signature."""
        self._hits[position] = hit
        kept = self._kept[hit.signature]
        bisect.insort(kept, position)
        if len(kept) > 3 * _FIRST_MATCHES + _LAST_MATCHES:
            self._hits.pop(kept.pop(3 * _FIRST_MATCHES), None)

    def _rows(self, line: bytes, matched: int | None = None) -> list[Signature]:
        """`matched` may have needed more of the line than this."""
        indices = sorted(index for index in (*self._patterns.matching(line), matched) if index is not None)
        return [self._signatures[index] for index in indices if index < len(self._signatures)]

    def _owner(self, line: bytes, matched: int | None = None) -> Signature:
        return next((row for row in self._rows(line, matched) if not (row.in_code or row.in_library)), _ORDINARY)


def _fits(row: Signature, traceback: tracebacks.Traceback) -> bool:
    """No exception that ends a traceback is routine, whatever its words."""
    if row.in_library and not traceback.in_library:
        return False
    if row.in_code and not re.search(row.in_code, "".join(traceback.frame[1:])):
        return False
    return bool(row.cause or row.role == "echo" or row.raised)


def _decoded(text: bytes | str) -> str:
    return text if isinstance(text, str) else text.decode(errors="replace").rstrip()
