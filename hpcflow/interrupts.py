"""Ctrl-C, TERM and HUP: they may come at any moment, and must leave nothing half done or running unwatched."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_undoing: ContextVar[list[Callable[[], None]] | None] = ContextVar("undoing", default=None)


class Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def treat_all_as_ctrl_c() -> None:
    """For the command line. A signal that is ignored, as HUP is under nohup, stays so."""

    def terminate(number: int, _: FrameType | None) -> None:
        raise Terminated(number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, terminate)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """They take effect after the block. They are not blocked, since a child process would inherit that."""
    heard: list[int] = []
    usable = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {
        number: handler for number in usable if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }
    for number in before:
        signal.signal(number, lambda received, _: heard.append(received))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if heard:
            signal.raise_signal(heard[0])


@contextlib.contextmanager
def undone_if_cut_short() -> Iterator[None]:
    """If the block raises, what was given to `undo_with` in it is called. Blocks within it share its list."""
    steps = _undoing.get()
    token = _undoing.set(steps := [] if steps is None else steps)
    try:
        yield
    except BaseException:
        while steps:
            steps.pop()()
        raise
    finally:
        _undoing.reset(token)


def undo_with(step: Callable[[], None]) -> None:
    if (steps := _undoing.get()) is not None:
        steps.append(step)
