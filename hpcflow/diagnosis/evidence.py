"""Tells a cause from its echoes, and from faults that the job survived."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from hpcflow.logfiles.scanner import Hit
from hpcflow.logfiles.signatures import Cause, causes

_MODULE_CAUSES = ("module-not-found", "module-conflict")
_LINES_OF_OTHER_RANKS = 2  # Other ranks and threads print a little progress after one has raised an exception.


@dataclass
class Evidence:
    standing: list[Hit] = field(default_factory=list)
    survived: list[Hit] = field(default_factory=list)
    failed: bool = False
    alarms: list[Hit] = field(default_factory=list)  # errors that name no cause, and that the job did not get over
    went_on: bool = False  # whether it shows any progress, or its end
    needs_no_gpu: bool = False

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.standing + other.standing,
            self.survived + other.survived,
            self.failed or other.failed,
            self.alarms + other.alarms,
            self.went_on or other.went_on,
        )


def sift(hits: list[Hit], of_one_process: bool = False) -> Evidence:
    """One log's hits. A single process has survived every chain of tracebacks but its last."""
    hits = _without_void_fallbacks(_until_stopped(_of_last_start(hits)))
    evidence = Evidence(
        failed=any(hit.role in ("fatal", "echo") or hit.signature.ends for hit in hits),
        went_on=any(hit.role in ("progress", "end") for hit in hits),
    )
    last_chain = max((index for index, hit in enumerate(hits) if hit.frame and not hit.chained), default=0)
    first_death = next((index for index, hit in enumerate(hits) if hit.role == "echo" or hit.signature.ends), len(hits))
    first_progress = next((index for index, hit in enumerate(hits) if hit.role == "progress"), len(hits))
    progress = [(index, hit) for index, hit in enumerate(hits) if hit.role in ("progress", "gpu")]
    for index, hit in enumerate(hits):
        if hit.cause is None and hit.role not in ("alarm", "echo"):
            continue
        if hit.signature.if_first and index > first_death:
            continue
        later = (sign for at, sign in progress if at > index and _outlives(sign, hit))
        in_training = index > first_progress and (_raised(hit) or hit.role == "alarm")
        allowed = _LINES_OF_OTHER_RANKS if in_training or (_raised(hit) and evidence.failed) else 0
        went_on = any(count >= allowed or _imported(sign, hit) for count, sign in enumerate(later))
        went_on |= of_one_process and _raised(hit) and index < last_chain
        if went_on and not (hit.role in ("fatal", "cpu", "echo") or hit.signature.ends):
            evidence.survived.append(hit)
        else:
            (evidence.standing if hit.cause else evidence.alarms).append(hit)
    return evidence


def _cause(hit: Hit) -> Cause:
    return causes()[str(hit.cause)]


def _raised(hit: Hit) -> bool:
    return hit.role == "exception" or bool(hit.exception)


def _outlives(sign: Hit, fault: Hit) -> bool:
    if sign.role == "gpu":  # Taking a GPU is not yet using it.
        return fault.cause in _MODULE_CAUSES or fault.role in ("exception", "alarm")
    if fault.cause and (undone_by := _cause(fault).undone_by) and not re.search(undone_by, sign.text):
        return False
    # Often only rank 0 prints progress, but that does not undo another rank's exception.
    return not _raised(fault) or sign.worker == fault.worker


def _imported(sign: Hit, fault: Hit) -> bool:
    """A process that takes a GPU has got through its imports."""
    return sign.role == "gpu" and fault.cause == "python-import-error"


def _is_outside(hit: Hit) -> bool:
    return hit.role == "fatal" and _cause(hit).outside


def _of_last_start(hits: list[Hit]) -> list[Hit]:
    """A requeued job appends to its log."""
    first, stopped = 0, False
    for index, hit in enumerate(hits):
        if hit.role == "start" or (stopped and hit.role == "banner"):
            first, stopped = index, False
        stopped |= _is_outside(hit) or hit.cause == "preempted"
    return hits[first:]


def _until_stopped(hits: list[Hit]) -> list[Hit]:
    stop = next((index for index, hit in enumerate(hits) if _is_outside(hit)), len(hits))
    # Slurm reports a lack of memory last of all. Its own SIGKILL, though, only looks like the kernel's.
    late = [hit for hit in hits[stop:] if hit.role == "fatal"]
    return hits[:stop] + [hit for hit in late if _is_outside(hit) or hit.cause == "host-out-of-memory"]


def _without_void_fallbacks(hits: list[Hit]) -> list[Hit]:
    """A rank that went on to take a GPU had one. Its helper processes may have had none."""
    with_gpu = {hit.worker for hit in hits if hit.role == "gpu"}
    last_gpu = max((index for index, hit in enumerate(hits) if hit.role == "gpu"), default=-1)
    return [
        hit
        for index, hit in enumerate(hits)
        if not (hit.role == "cpu" and hit.worker in with_gpu and (index < last_gpu or hit.cause == "gpu-not-visible"))
    ]


def weigh(evidence: Evidence) -> tuple[Hit, Hit] | None:
    """The line that best names the cause, and the one that shows what ended the job. Often they are the same."""
    standing = _without_aftermath(evidence.standing)

    def having(*roles: str) -> list[Hit]:
        return [hit for hit in standing if hit.role in roles]

    # Slurm's time limit ends any job that something else has brought to a halt or to a crawl.
    sure = [hit for hit in standing if (hit.role == "fatal" or _raised(hit)) and hit.role != "vague"]
    groups = [
        [hit for hit in sure if hit.cause != "time-limit"],
        having("clue"),
        _fallbacks(evidence),
        [hit for hit in having("vague") if hit.cause != "cancelled"],
        having("fatal", "vague"),
        [hit for hit in evidence.survived if evidence.failed and hit.frame and hit.cause],
    ]
    effect = next(filter(None, map(_first, groups)), None)
    return (_behind(effect, standing, evidence.survived), effect) if effect else None


def _behind(effect: Hit, standing: list[Hit], survived: list[Hit]) -> Hit:
    """What led to it, as far as the log shows."""
    best, general = effect, effect.signature.general
    if effect.role not in ("fatal", "cpu") or effect.cause == "gpu-not-visible" or general:
        clues = (hit for hit in standing if hit.role in ("clue", "cpu") or (general and hit.role == "fatal"))
        best = _first(hit for hit in clues if _explains(hit, effect)) or effect
    if best.signature.general:
        best = next((hit for hit in standing if hit.cause == best.cause and _says_more(hit)), best)
    if aside := _first(hit for hit in standing if hit.role == "aside" and _explains(hit, best)):
        return aside
    if follows_set_up(best):
        return _first(hit for hit in standing + survived if hit.cause in _MODULE_CAUSES and hit.role == "clue") or best
    return best


def follows_set_up(hit: Hit) -> bool:
    """Whether a module or an environment that did not load would bring it about."""
    pattern = _cause(hit).after_modules
    return bool(pattern and re.search(pattern, hit.text))


def _without_aftermath(hits: list[Hit]) -> list[Hit]:
    """Once a process has died, a missing file or an exception in the next is no news."""
    last_order = causes()["python-exception"].order
    kept, died = [], False
    for hit in hits:
        if not (died and _cause(hit).after_failures and (not hit.chained or hit.signature.general)):
            kept.append(hit)
        died |= bool(hit.frame or hit.signature.ends) and _cause(hit).order <= last_order
    return kept


def _fallbacks(evidence: Evidence) -> list[Hit]:
    """Training on the CPU, where that was allowed, explains a slow job but not a crash."""
    hits = [hit for hit in evidence.standing if hit.role == "cpu"]
    crashed = evidence.failed and not any(hit.cause == "time-limit" for hit in evidence.standing)
    return [] if evidence.needs_no_gpu or (crashed and any(hit.signature.allowed for hit in hits)) else hits


def _first(hits: Iterable[Hit]) -> Hit | None:
    """Of the first cause, the first line that has a fix of its own."""
    return min(hits, key=lambda hit: (_cause(hit).order, not _says_more(hit)), default=None)


def _says_more(hit: Hit) -> bool:
    return hit.signature.fix is not None and not hit.signature.general and hit.cause != "python-exception"


def _explains(clue: Hit, effect: Hit) -> bool:
    cause = _cause(clue)
    ahead = cause.order < _cause(effect).order or clue.cause == "file-not-found" or clue.role == "fatal"
    said = "\n".join([*effect.frame[1:], effect.text])
    return bool(cause.explains and (ahead or effect.role == "vague") and re.search(cause.explains, said))


def chain_after(first: Hit, evidence: Evidence) -> list[Hit]:
    """The exceptions that were raised while this one was handled."""
    raised = [hit for hit in evidence.standing + evidence.alarms if hit.exception and hit.worker == first.worker]
    later = sorted((hit for hit in raised if hit.log == first.log and hit.line > first.line), key=lambda hit: hit.line)
    return list(itertools.takewhile(lambda hit: hit.chained, later)) if first.exception else []
