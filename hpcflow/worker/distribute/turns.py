"""Has one rank make a change to files that all the ranks are about to make.

It starts only when every rank has got that far, so all have seen the files as they were. The others wait for its end,
so they never read half of it. A change that not all ranks ask for holds nobody up for good: those who wait at another
topic count as having got that far.
"""

import re
from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple

from hpcflow.worker.distribute.meeting import Meeting, Message

_CHANGE, _GO, _DONE = "a change to a file", "go", "done"
_VARYING = re.compile(r"[0-9a-f]{8,}|[0-9]+")  # A name may hold the time, a process id or a random number.


class Change(NamedTuple):
    kind: str
    path: str
    host: str  # whose own disk has the path. Empty where all share it.

    def is_like(self, other: "Change") -> bool:
        return self.kind == other.kind and _VARYING.sub("0", self.path) == _VARYING.sub("0", other.path)


class Outcome(NamedTuple):
    rank: int
    path: str
    failed: bool
    result: Any


class Turns:
    def __init__(self, meeting: Meeting) -> None:
        self._meeting = meeting
        self._made: Dict[Change, Outcome] = {}
        meeting.attend = self._attend

    def take(self, change: Change, act: Callable[[], Tuple[bool, Any]]) -> Outcome:
        """`act` is called on one rank. It gives whether it failed, and a result that JSON can hold."""
        meeting, message = self._meeting, Message(_CHANGE, change)
        if meeting.rank == 0:
            return self._grant({0: message, **meeting.wait_for_others()}, act)[change.host]
        meeting.send(0, message)
        answer = meeting.receive(0)
        if answer.topic == _DONE:
            return Outcome(*answer.value)
        outcome = Outcome(meeting.rank, change.path, *act())
        meeting.send(0, Message(_DONE, outcome))
        return outcome

    def _attend(self, waiting: Dict[int, Message]) -> bool:
        return any(message.topic == _CHANGE for message in waiting.values()) and bool(self._grant(waiting))

    def _grant(
        self, waiting: Dict[int, Message], act: Optional[Callable[[], Tuple[bool, Any]]] = None
    ) -> Dict[str, Outcome]:
        """The lowest rank's change, and those like it. Gives the outcome on each disk."""
        meeting = self._meeting
        asked = {rank: Change(*message.value) for rank, message in waiting.items() if message.topic == _CHANGE}
        alike = {rank: change for rank, change in asked.items() if change.is_like(asked[min(asked)])}
        firsts = {change.host: rank for rank, change in reversed(list(alike.items()))}
        # A rank that lags behind must not repeat what a lower one has done.
        earlier = {host: self._made.get(alike[rank]) for host, rank in firsts.items()}
        outcomes = {host: made for host, made in earlier.items() if made and made.rank < firsts[host]}
        makers = sorted(rank for host, rank in firsts.items() if host not in outcomes)
        for rank in filter(None, makers):
            meeting.send(rank, Message(_GO))
        for rank in makers:
            change = alike[rank]
            outcome = Outcome(0, change.path, *act()) if act and rank == 0 else Outcome(*meeting.receive(rank).value)
            outcomes[change.host] = self._made[change] = outcome
        for rank in sorted(set(alike) - set(makers)):
            meeting.send(rank, Message(_DONE, outcomes[alike[rank].host]))
        return outcomes
