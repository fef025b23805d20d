"""Tells a cause from its echoes, and from faults that the job survived."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from hpcflow.logfiles.scanner import Hit
from hpcflow.logfiles.signatures import causes

_MODULE_CAUSES = ("module-not-found", "module-conflict")
_LINES_OF_OTHER_RANKS = 2  # They print a little progress after one has raised an exception.


@dataclass
class Evidence:
    standing: list[Hit] = field(default_factory=list)
    survived: list[Hit] = field(default_factory=list)
    failed: bool = False

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.standing + other.standing, self.survived + other.survived, self.failed or other.failed)


def sift(hits: list[Hit], of_one_process: bool = False) -> Evidence:
    """One log's hits. A single process has survived every traceback but its last."""
    hits = _until_stopped(_of_last_start(hits))
    hits = _without_void_fallbacks(hits)
    evidence = Evidence(failed=any(_shows_failure(hit) for hit in hits))
    last_traceback = max((index for index, hit in enumerate(hits) if hit.frame), default=0)
    progress = [(index, hit) for index, hit in enumerate(hits) if hit.role in ("progress", "gpu")]
    for index, hit in enumerate(hits):
        if hit.cause is None:
            continue
        later = [sign for at, sign in progress if at > index and _outlives(sign, hit)]
        allowed = _LINES_OF_OTHER_RANKS if hit.role == "exception" and evidence.failed else 0
        went_on = len(later) > allowed or (of_one_process and hit.role == "exception" and index < last_traceback)
        ends = hit.role in ("fatal", "cpu") or (hit.cause == "cancelled" and hit.role == "vague")
        (evidence.survived if went_on and not ends else evidence.standing).append(hit)
    return evidence


def _outlives(sign: Hit, fault: Hit) -> bool:
    if sign.role == "gpu":  # Taking a GPU is not yet using it.
        return fault.cause in _MODULE_CAUSES or fault.role == "exception"
    # Often only rank 0 prints progress, but that does not undo another rank's exception.
    return fault.role != "exception" or sign.worker == fault.worker


def _shows_failure(hit: Hit) -> bool:
    # A traceback alone may be one that was caught and printed.
    return hit.role == "fatal" or (hit.role == "echo" and "Traceback (most" not in hit.text)


def _is_outside(hit: Hit) -> bool:
    return hit.role == "fatal" and causes()[str(hit.cause)].outside


def _of_last_start(hits: list[Hit]) -> list[Hit]:
    """A requeued job appends to its log."""
    first, stopped = 0, False
    for index, hit in enumerate(hits):
        if hit.role == "start" or (stopped and hit.role == "banner"):
            first, stopped = index, False
        stopped |= _is_outside(hit)
    return hits[first:]


def _until_stopped(hits: list[Hit]) -> list[Hit]:
    stop = next((index for index, hit in enumerate(hits) if _is_outside(hit)), len(hits))
    return hits[:stop] + [hit for hit in hits[stop:] if _is_outside(hit) or hit.cause == "host-out-of-memory"]


def _without_void_fallbacks(hits: list[Hit]) -> list[Hit]:
    """A rank that went on to take a GPU had one. Its helper processes may have had none."""
    with_gpu = {hit.worker for hit in hits if hit.role == "gpu"}
    last_gpu = max((index for index, hit in enumerate(hits) if hit.role == "gpu"), default=-1)
    return [
        hit
        for index, hit in enumerate(hits)
        if not (hit.role == "cpu" and hit.worker in with_gpu and (index < last_gpu or hit.cause == "gpu-not-visible"))
    ]


def weigh(evidence: Evidence) -> Hit | None:
    """The line that best names the cause."""

    def having(*roles: str) -> list[Hit]:
        return [hit for hit in evidence.standing if hit.role in roles]

    sure = [hit for hit in having("fatal", "exception") if hit.cause != "time-limit"]
    # Slurm's time limit ends any job that something else has brought to a halt or to a crawl.
    groups = [sure, having("clue"), _fallbacks(evidence), [hit for hit in having("vague") if hit.cause != "cancelled"]]
    groups += [having("fatal", "vague"), [hit for hit in evidence.survived if evidence.failed and hit.frame]]
    best = next(filter(None, map(_first, groups)), None)
    if best is None:
        return None
    if best.role not in ("fatal", "cpu") or best.cause == "gpu-not-visible":
        best = _first(hit for hit in having("clue", "cpu") if _explains(hit, best)) or best
    if causes()[str(best.cause)].after_modules or "SyntaxError" in best.text:  # The system's Python 2, then.
        best = _first(hit for hit in evidence.standing + evidence.survived if hit.cause in _MODULE_CAUSES) or best
    return best


def _fallbacks(evidence: Evidence) -> list[Hit]:
    """Training on the CPU, where that was allowed, explains a slow job but not a crash."""
    hits = [hit for hit in evidence.standing if hit.role == "cpu"]
    crashed = evidence.failed and not any(hit.cause == "time-limit" for hit in evidence.standing)
    return [] if crashed and any(hit.signature.allowed for hit in hits) else hits


def _first(hits: Iterable[Hit]) -> Hit | None:
    return min(hits, key=lambda hit: causes()[str(hit.cause)].order, default=None)


def _explains(clue: Hit, effect: Hit) -> bool:
    cause = causes()[str(clue.cause)]
    ahead = cause.order < causes()[str(effect.cause)].order or clue.cause == "file-not-found"
    said = "\n".join([*effect.frame[1:], effect.text])
    return bool(cause.explains and (ahead or effect.role == "vague") and re.search(cause.explains, said))
