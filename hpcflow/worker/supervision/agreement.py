"""`worker.should_stop`: the ranks agree on the call at which they stop, whatever they communicate with.

A rank that waited in its loop to ask the others could deadlock with one that is a step ahead, in a collective. So each
has a thread, which on hearing of a stop names the rank's next call, in a file of the attempt's `stopping` folder. From
then on the rank's calls wait until all have named theirs, and the highest is the one. Until then a call costs nothing.
"""

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from typing import Dict, Optional

from hpcflow.worker.format import records
from hpcflow.worker.supervision import interruption, placement, watchdog

_LOOK_SECONDS = 1.0
_WAIT_SECONDS = 60


class Agreement:
    def __init__(self) -> None:
        self._listener = interruption.Listener()
        self._ranks = 1 if placement.share() else placement.planned_workers()
        self._folder = records.output_folder().parent / "stopping"
        self._folder.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self._calls = 0
        self._named = self._announced = False
        self._last: Optional[int] = None
        self._pid = os.getpid()
        if self._ranks > 1:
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
            time.sleep(_LOOK_SECONDS)
            with contextlib.suppress(OSError):
                self._listener.look_for_warning()
                if self._listener.heard or self._named_calls():
                    self._name_next_call()

    def _name_next_call(self) -> None:
        with self._lock:
            if not self._named:
                (self._folder / f"{placement.rank()}_{self._calls + 1}").touch()
                self._named = True

    def _leave(self) -> None:
        """A rank whose loop has ended holds nobody up, and asks nobody to stop."""
        if os.getpid() == self._pid and not self._named:
            with contextlib.suppress(OSError):
                (self._folder / f"{placement.rank()}_0").touch()

    def _entries(self) -> Dict[int, int]:
        # Listing the folder gets past what NFS remembers of a missing file.
        names = (name.partition("_") for name in os.listdir(str(self._folder)))
        return {int(rank): int(call) for rank, _, call in names if rank.isdecimal() and call.isdecimal()}

    def _named_calls(self) -> bool:
        return any(self._entries().values())

    def _highest_call(self) -> int:
        if self._ranks == 1:
            return self._calls
        deadline = time.monotonic() + _WAIT_SECONDS
        while len(self._entries()) < self._ranks:
            if time.monotonic() > deadline:
                missing = min(set(range(self._ranks)) - set(self._entries()), default=0)
                print(
                    f"warning: worker {missing} has not called should_stop, so the others stop without it\n"
                    "  fix: call it on every rank",
                    file=sys.stderr,
                )
                break
            time.sleep(0.05)
        return max(self._entries().values())


@functools.lru_cache(maxsize=None)
def _agreement() -> Agreement:
    return Agreement()


def should_stop() -> bool:
    return _agreement().should_stop()
