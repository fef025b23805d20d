"""`worker.should_stop`: the ranks agree on the call at which they stop, whatever they communicate with.

A rank that waited in its loop to ask the others could deadlock with one that is a step ahead, in a collective. So each
has a thread, which on hearing of a stop names the rank's next call, in a file of the attempt's `stopping` folder. From
then on the rank's calls wait until all have named theirs, and the highest is the one. Until then a call costs nothing,
and the thread reads no file: its supervisor tells it when there is something to read.
"""

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from typing import Optional

from hpcflow.worker.format import records
from hpcflow.worker.supervision import interruption, last_call, news, placement, watchdog

_LISTEN_SECONDS = 0.25
_LOOK_SECONDS = 1.0  # if the supervisor cannot be heard
_WAIT_SECONDS = 60


class Agreement:
    def __init__(self) -> None:
        self._listener = interruption.Listener()
        self._attempt = records.output_folder().parent
        last_call.folder(self._attempt).mkdir(exist_ok=True)
        self._news = news.OfTraining()
        self._lock = threading.Lock()
        self._calls = 0
        self._named = self._announced = False
        self._last: Optional[int] = None
        self._pid = os.getpid()
        if not placement.alone():
            threading.Thread(target=self._watch, daemon=True).start()
            atexit.register(self._leave)

    def should_stop(self) -> bool:
        watchdog.note_step()
        if self._listener.heard:
            self._name_next_call()
        with self._lock:
            self._calls += 1
            if not self._named:
                return False
        if self._last is None:
            self._last = self._highest_call()
        if self._calls >= self._last and not self._announced:
            self._announced = True
            self._listener.announce(saved=False)
        return self._announced

    def _watch(self) -> None:
        while not self._named:
            time.sleep(_LISTEN_SECONDS)
            with contextlib.suppress(OSError):
                self._news.update(_LOOK_SECONDS)
                if self._news.has(news.WARNED):
                    self._listener.look_for_warning()
                if self._listener.heard or self._news.has(news.STOP_ASKED):
                    self._name_next_call()

    def _name_next_call(self) -> None:
        with self._lock:
            if not self._named:
                last_call.name(self._attempt, self._calls + 1)
                self._named = True
                if not self._news.has(news.STOP_ASKED):
                    last_call.asked_file(self._attempt).touch()

    def _leave(self) -> None:
        """A rank whose loop has ended holds nobody up, and asks nobody to stop."""
        if os.getpid() == self._pid and not self._named:
            with contextlib.suppress(OSError):
                last_call.name(self._attempt, 0)

    def _highest_call(self) -> int:
        if placement.alone():
            return self._calls
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self._news.has(news.STOP_AGREED):
            if time.monotonic() > deadline:
                self._warn_of_the_missing()
                break
            time.sleep(0.05)
            self._news.update(_LISTEN_SECONDS)
        return last_call.highest(self._attempt)

    def _warn_of_the_missing(self) -> None:
        missing = set(range(placement.planned_workers())) - set(last_call.named(self._attempt))
        if missing:
            print(
                f"warning: worker {min(missing)} has not called should_stop, so the other workers stop without it\n"
                "  fix: call should_stop on every worker",
                file=sys.stderr,
            )


@functools.lru_cache(maxsize=None)
def _agreement() -> Agreement:
    return Agreement()


def should_stop() -> bool:
    return _agreement().should_stop()
