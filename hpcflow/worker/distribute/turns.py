"""Has one rank make a change to files that all the ranks are about to make.

It starts only when every rank has got that far, so all have seen the files as they were. The others wait for its end,
so they never read half of it. A change that not all ranks ask for holds nobody up for good: those who wait at another
topic count as having got that far.
"""

import re
from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple

from hpcflow.worker.distribute.meeting import AGAIN, OTHERS, Meeting, Message, Messages

_CHANGE, _GO, _DONE = "a change to a file", "go", "done"
_Act = Callable[[], Tuple[bool, Any]]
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
        meeting.attend = self._grant

    def take(self, change: Change, act: _Act) -> Outcome:
        """`act` is called on one rank. It gives whether it failed, and a result that JSON can hold."""
        meeting, message = self._meeting, Message(_CHANGE, change)
        while True:
            messages = meeting.gather(message)
            answer = meeting.scatter(None if meeting.rank else self._grant(messages, act))
            if answer.topic == _DONE:
                return Outcome(*answer.value)
            if answer.topic == _GO:
                message = Message(_DONE, Outcome(meeting.rank, change.path, *act()))

    def _grant(self, waiting: Messages, act: Optional[_Act] = None) -> Optional[Messages]:
        """At rank 0: has the lowest rank's change made, once on each disk. Gives the answers to those like it."""
        asked = {rank: Change(*message.value) for rank, message in waiting.items() if message.topic == _CHANGE}
        if not asked:
            return None
        lowest = asked[min(asked)]
        alike = {rank: change for rank, change in asked.items() if change.is_like(lowest)}
        firsts = {change.host: rank for rank, change in reversed(list(alike.items()))}
        # A rank that lags behind must not repeat what a lower one has done.
        earlier = {host: self._made.get(alike[rank]) for host, rank in firsts.items()}
        outcomes = {host: made for host, made in earlier.items() if made and made.rank < firsts[host]}
        makers = {rank: alike[rank] for host, rank in firsts.items() if host not in outcomes}
        for rank, outcome in self._have_made(makers, act).items():
            outcomes[alike[rank].host] = self._made[alike[rank]] = outcome
        return {OTHERS: AGAIN, **{rank: Message(_DONE, outcomes[change.host]) for rank, change in alike.items()}}

    def _have_made(self, makers: Dict[int, Change], act: Optional[_Act]) -> Dict[int, Outcome]:
        """It takes one more round if a rank other than 0 is among them."""
        others = {rank: Message(_GO) for rank in makers if rank}
        if others:
            self._meeting.scatter({OTHERS: AGAIN, **others})
        own = {0: Outcome(0, makers[0].path, *act())} if act and 0 in makers else {}
        reports = self._meeting.gather(AGAIN) if others else {}
        return {**own, **{rank: Outcome(*reports[rank].value) for rank in others}}
