"""Who gets which input: whoever asks next, through mpi4py, or else fixed shares."""

import abc
import time
from collections import deque
from typing import Any, Callable, List, Optional

from hpcflow.worker.format.items import Record

STOP = "\0stop"  # in place of an input: time is up
# MPI's own waiting keeps a core busy, which the work needs.
PAUSE_SECONDS = 0.0005


class Dealer(abc.ABC):
    @abc.abstractmethod
    def next(self, finished: Optional[Record]) -> Optional[str]:
        """The next input, STOP, or None if all are taken."""

    def attend(self) -> bool:
        """Called while this rank's own input is worked on. True if it has to be called often."""
        return False


class Shares(Dealer):
    def __init__(self, names: List[str], report: Callable[[Record], None], told_to_stop: Callable[[], Any]) -> None:
        self._left, self._report, self._told_to_stop = deque(names), report, told_to_stop
        self._stopping = False

    def next(self, finished: Optional[Record]) -> Optional[str]:
        if finished:
            self._report(finished)
        # Once one rank is told to stop, all are, or their job would not know whether it has finished.
        self._stopping = self._stopping or bool(self._left and self._told_to_stop())
        return STOP if self._stopping else self._left.popleft() if self._left else None


class Hub(Shares):
    """Rank 0, which deals to the others as well as working."""

    def __init__(self, everyone: Any, *shares: Any) -> None:
        super().__init__(*shares)
        self._everyone, self._working = everyone, everyone.size - 1

    def attend(self) -> bool:
        while self._working and self._everyone.iprobe():
            rank, finished = self._everyone.recv()
            name = super().next(finished)
            self._everyone.send(name, rank)
            self._working -= name in (None, STOP)
        return bool(self._working)

    def next(self, finished: Optional[Record]) -> Optional[str]:
        name = super().next(finished)
        while name in (None, STOP) and self.attend():
            time.sleep(PAUSE_SECONDS)
        return name


class Spoke(Dealer):
    def __init__(self, everyone: Any) -> None:
        self._everyone = everyone

    def next(self, finished: Optional[Record]) -> Optional[str]:
        # Without the result itself, so that the message is small enough to be sent at once.
        brief = finished and dict(finished, result={"label": finished.get("result", {}).get("label")})
        self._everyone.send((self._everyone.rank, brief), 0)
        while not self._everyone.iprobe(0):
            time.sleep(PAUSE_SECONDS / 2)
        name: Optional[str] = self._everyone.recv(source=0)
        return name
