"""The worker's one error."""

import contextlib
import signal
import sys
from typing import Iterator


class Problem(Exception):
    """A failure that is understood, and so is shown as a cause and a fix with no traceback."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(f"error: {message}\n  fix: {fix}")
        self.message = message
        self.fix = fix


@contextlib.contextmanager
def at_a_terminal() -> Iterator[None]:
    """For a program that setup.sh runs: neither a Problem nor Ctrl-C shows a traceback."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a partial download is removed
    try:
        yield
    except Problem as problem:
        sys.exit(str(problem))
    except KeyboardInterrupt:
        sys.exit(130)
