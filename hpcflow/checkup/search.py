"""Looks for the fewest changes with which a rung holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from hpcflow.checkup.candidate import Candidate, Change
from hpcflow.findings import HpcflowError, Unanswered


@dataclass(frozen=True)
class Failure:
    message: str
    fix: str | None = None  # where the user can put it right
    command: str | None = None
    said: str = ""
    sign: str = ""  # what kind of failure it is, by which the alternatives are chosen
    height: int = 0  # how far the attempt got


class OutOfReach(Exception):
    """The rung can be neither passed nor failed. Its argument says why."""


Attempt = Callable[[Candidate], Failure | None]
Alternatives = Callable[[Candidate, Failure], Iterable[Change]]


@dataclass
class Search:
    """A change that gets further is built on first, since a site may be wrong in several ways."""

    attempt: Attempt
    alternatives: Alternatives
    most: int  # attempts, after the first

    def __post_init__(self) -> None:
        self.first: Failure | None = None
        self.furthest: Failure | None = None
        self.tried: list[str] = []
        self._seen: set[str] = set()

    def mend(self, start: Candidate) -> Candidate | None:
        self._start = start
        self.first = self.furthest = self._judge(start)
        found = self._from(start, self.first) if self.first else start
        return self._pruned(found) if found else None

    def _judge(self, candidate: Candidate) -> Failure | None:
        self._seen.add(repr(candidate.values))
        try:
            return self.attempt(candidate)
        except Unanswered:
            raise
        except HpcflowError as refusal:
            return Failure(refusal.finding.message, refusal.finding.fix, sign="plan", height=-1)

    def _from(self, candidate: Candidate, failure: Failure) -> Candidate | None:
        used = {change.kind for change in candidate.changes[len(self._start.changes) :]}
        for change in self.alternatives(candidate, failure):
            other = candidate.changed(change)
            if change.kind in used or repr(other.values) in self._seen or len(self.tried) >= self.most:
                continue
            self.tried.append(change.in_words)
            result = self._judge(other)
            if result is None:
                return other
            if result.height > failure.height or (result.height == failure.height and result.sign != failure.sign):
                if self.furthest and result.height > self.furthest.height:
                    self.furthest = result
                if found := self._from(other, result):
                    return found
        return None

    def _pruned(self, found: Candidate) -> Candidate:
        """An earlier change may only have seemed to help."""
        for change in found.changes[len(self._start.changes) : -1]:
            without = replace(found, changes=tuple(other for other in found.changes if other is not change))
            if repr(without.values) not in self._seen and self._judge(without) is None:
                found = without
        return found
