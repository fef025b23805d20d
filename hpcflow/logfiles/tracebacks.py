"""Follows Python's tracebacks through a log, behind any prefix and with the ranks' lines mixed."""

import functools
import re
from dataclasses import dataclass

from hpcflow.logfiles.prefixes import without_prefix, worker_of

Position = tuple[int, int]  # a line's number, and where in its block this drawing of it starts

_HEAD = r"Traceback \(most recent call last\)"
_IGNORED = r"Exception ignored (?:in|on|while)|Error in (?:atexit\._run_exitfuncs|sys\.exitfunc)"
_CHAIN = r"During handling of the above exception|The above exception was the direct cause"
# TensorFlow and Keras raise these in place of the real exception, which they print further down.
_WRAPPER = (
    r"in (?:user|converted) code:|Graph execution error:|\d root error\(s\) found|Exception encountered when calling"
)
_PLAIN_FRAME = r'File \\?"[^"\n]*", line \d+(?:,|[ \t]*$)'
# Outside a traceback only a line that holds one of these needs to be read. For RE2 and re alike.
OPENING = "|".join([_HEAD, _IGNORED, _CHAIN, _WRAPPER, _PLAIN_FRAME, r"\.py:\d+: in "])

_OPENS = re.compile(f"(?P<ignored>{_IGNORED})|(?P<chain>{_CHAIN})|(?P<head>{_HEAD})")
_FRAME = re.compile(_PLAIN_FRAME)
_OTHER_FRAME = re.compile(  # IPython's old and new, rich's, pytest's and AutoGraph's
    r"(?:│ |File )?\S+\.py:\d+(?:[,:]? in | \w+ *\**$)|(?:Cell|Input) In ?\[\d+\]|(?:<ipython-input\S+|\S+\.py) in \S"
)
_POINTED_AT = re.compile(r"-+> *\d+ |│ +❱ ")
_CONTEXT = re.compile(r"│|\d+  +\S")  # the source around that line
_NAMED = re.compile(r"(?:[A-Za-z_][\w.]*)?(?:Error|Exception|Interrupt)(?: \(see above for traceback\))?(?::|$)")
_ODDLY_NAMED = re.compile(r"(?:[A-Za-z_]\w*(?:\.\w+)+|[A-Z][a-z]+[A-Z]\w*)(?::|$)")
_WRAPS = re.compile(rf"{_WRAPPER}|{_HEAD}|^[\w.]+Error: *$")
_FILLER = re.compile(r"Detected at node|Node: '|<stack traces unavailable>|\[\[|\W*$")
_LIBRARY = re.compile(
    r"-packages[/\\]|/lib(?:64)?/python|<frozen |__autograph_|/hpcflow/worker/|\.pyx|/bin/[\w-]+\W+ line"
)
_PATIENCE = 400  # lines of other output, after which a traceback is taken to have been cut short
_MOST_OPEN = 4096


@dataclass
class Traceback:
    worker: int | None
    ignored: bool = False  # Python printed it and went on.
    chained: bool = False  # It was raised while the one before it was handled.
    headed: bool = False
    frame: tuple[str, ...] = ()  # the innermost of the user's own code, or else the innermost, with its source line
    in_library: bool = False  # where it was raised
    exception: str = ""  # without its prefix; for a wrapper, with the real message in place of its own
    line: str = ""
    position: Position = (0, 0)
    wrapper: tuple[str, ...] = ()


@dataclass
class _Open:
    traceback: Traceback
    prefix: re.Pattern[str] | None = None
    indent: int = 0  # of its frames
    has_own_frame: bool = False
    wants_source: bool = False
    after_frame: bool = False


class Reader:
    """Is given each line from one that matches OPENING, for as long as it is `busy`."""

    def __init__(self) -> None:
        self._open: dict[int | None, _Open] = {}
        self._ended: list[Traceback] = []
        self._last = Traceback(None)
        self._idle = 0

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def read(self, line: str, position: Position) -> bool:
        """Whether the line is part of a traceback, and so no message in its own right."""
        taken = self._take(line, position)
        self._idle = 0 if taken else self._idle + 1
        if self._idle > _PATIENCE or len(self._open) > _MOST_OPEN:
            self.give_up()
        return taken

    def give_up(self) -> None:
        """A wrapper whose real exception never came has to stand for it."""
        self._ended += [state.traceback for state in self._open.values() if state.traceback.exception]
        self._open.clear()

    def ended(self) -> list[Traceback]:
        """Since the last call."""
        ended, self._ended = self._ended, []
        return [traceback for traceback in ended if not traceback.ignored]

    def _take(self, line: str, position: Position) -> bool:
        worker = worker_of(line)
        state = self._open.get(worker)
        if (opens := _OPENS.search(line)) and not (state and state.traceback.exception and opens["head"]):
            return self._begin(worker, opens, state, line, position)
        text, indent = _split(line, state)
        if (plain := _FRAME.search(line)) or _OTHER_FRAME.match(text):
            _note_frame(self._open.setdefault(worker, _Open(Traceback(worker))), line, plain)
            return True
        if state is None:
            if not (_NAMED.match(text) and _WRAPS.search(text)):
                return False
            state = self._open[worker] = _Open(Traceback(worker))
        after_frame, state.after_frame = state.after_frame, False
        outdented = indent < state.indent
        if _NAMED.match(text) or (outdented and state.traceback.headed and _ODDLY_NAMED.match(text)):
            return self._raise(state, text, line, position)
        if _POINTED_AT.match(text) or (after_frame and text and not outdented):
            if state.wants_source:
                state.traceback.frame = (state.traceback.frame[0], line)
        elif state.traceback.exception and not (_FILLER.match(text) or (state.prefix and indent > state.indent)):
            return self._raise(state, text, line, position)
        else:
            return bool(_CONTEXT.match(text))
        return True

    def _begin(self, worker: int | None, opens: re.Match[str], state: _Open | None, line: str, at: Position) -> bool:
        text = _split(line, state)[0]
        if state and state.traceback.exception:
            self._ended.append(state.traceback)
        if state is None or state.traceback.frame or not opens["head"]:
            ignored = bool(opens["ignored"] or (opens["chain"] and self._last.ignored and self._last.worker == worker))
            state = self._open[worker] = _Open(Traceback(worker, ignored, bool(opens["chain"])))
        state.traceback.headed = True
        if _NAMED.match(text):  # "ImportError: Traceback (most recent call last):"
            return self._raise(state, text, line, at)
        # Its first line stands as an error that we do not know, in case its end is never found.
        return state.traceback.ignored or not opens["head"]

    def _raise(self, state: _Open, text: str, line: str, position: Position) -> bool:
        traceback = state.traceback
        if traceback.exception:
            traceback.wrapper = traceback.wrapper or (traceback.line,)
        if not traceback.exception or _NAMED.match(text):
            traceback.exception = text
        else:
            traceback.exception = f"{traceback.exception.partition(':')[0]}: {text}"
        traceback.line, traceback.position = line, position
        if not _WRAPS.search(text):
            self._ended.append(traceback)
            self._last = traceback
            del self._open[traceback.worker]
        return True


def _split(line: str, state: _Open | None) -> tuple[str, int]:
    """A line's own text, and how far it is indented behind the prefix that the frames have."""
    shared = state.prefix.match(line) if state and state.prefix else None
    rest = line[shared.end() :] if shared else line
    return without_prefix(rest), len(rest) - len(rest.lstrip())


def _note_frame(state: _Open, line: str, plain: re.Match[str] | None) -> None:
    traceback = state.traceback
    if plain:
        before = line[: plain.start()]
        state.prefix = _like(re.sub(r"\d+", "0", before.rstrip()))
        state.indent = len(before) - len(before.rstrip())
    traceback.ignored |= not traceback.frame and line.endswith(" in __del__")
    traceback.in_library = bool(_LIBRARY.search(line))
    state.wants_source = not (traceback.in_library and state.has_own_frame)
    state.has_own_frame |= not traceback.in_library
    state.after_frame = True
    if state.wants_source:
        traceback.frame = (line,)


@functools.lru_cache(maxsize=64)
def _like(prefix: str) -> re.Pattern[str]:
    """The same prefix with other numbers, as at a later time."""
    return re.compile(re.escape(prefix).replace("0", r"\d+"))
