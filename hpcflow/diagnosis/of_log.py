"""The diagnosis of a log."""

import re
from dataclasses import replace
from pathlib import Path

from hpcflow.diagnosis import Diagnosis, fixes
from hpcflow.diagnosis.evidence import Evidence, chain_after, follows_set_up, sift, weigh
from hpcflow.diagnosis.fixes import Case
from hpcflow.findings import Finding, InputError
from hpcflow.logfiles.prefixes import without_prefix
from hpcflow.logfiles.scanner import Hit, Scan, scan
from hpcflow.logfiles.signatures import Signature, causes
from hpcflow.sites.schema import Site
from hpcflow.slurm import accounting

_CAUSE_OF_STATE = {
    "TIMEOUT": "time-limit",
    "DEADLINE": "time-limit",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "OUT_OF_MEMORY": "host-out-of-memory",
    "CANCELLED": "cancelled",
}
_CAUSE_OF_CODE = {
    "gpu-too-new": "gpu-too-new",
    "gpu-too-old": "gpu-too-old",
    "driver-library-missing": "gpu-not-visible",
    "driver-upgraded": "driver-mismatch",
}
_CAUSE_OF_PART = {"driver": "driver-too-old", "cuda": "cuda-library-missing", "cudnn": "cudnn-mismatch"}
_GPU_CAUSES = ("gpu-out-of-memory", "cudnn-mismatch")
_TOLD_BY_THE_EXCEPTION = ("python-exception", "python-import-error", "file-not-found", "permission-denied")
_TAIL_LINES = 12


def diagnose_log(path: Path, site: Site | None) -> Diagnosis:
    try:
        scanned = scan(path)
    except OSError as failure:
        raise InputError("why", f"cannot read {path}: {failure.strerror}", "name a run folder or a log") from None
    state, facts = _state_of_its_job(path), scanned.facts
    evidence, case = sift(scanned.hits) + slurms_word(state), Case(facts, site=site)
    evidence.went_on |= state == "COMPLETED"
    # With nothing else in the log, the missing GPU is all that there is to ask about.
    if evidence.went_on or evidence.failed or evidence.alarms:
        evidence.needs_no_gpu = "gpu_job" not in facts and ("cpu_job" in facts or "no_driver" in facts)
    return conclude(evidence, case) or _without_cause(path, scanned, evidence)


def _without_cause(path: Path, scanned: Scan, evidence: Evidence) -> Diagnosis:
    if evidence.failed or evidence.alarms:
        what = "the job failed" if evidence.failed else "the log shows errors, and no progress after them"
        earlier = [hit.text for hit in evidence.alarms if hit.text not in scanned.tail[-_TAIL_LINES:]]
        found = unknown(what, rank_in(scanned.facts, "failed"), scanned.tail, str(path))
        fix = next((hit.signature.fix for hit in evidence.alarms if hit.signature.fix), found.fix)
        return replace(found, evidence=(*list(dict.fromkeys(earlier))[:5], *found.evidence), fix=fix)
    ask_slurm = "see how the job ended with `sacct -j JOB`. Its errors may be in another file"
    if scanned.empty:
        return Diagnosis("unknown", f"{path} is empty", fix=ask_slurm)
    if scanned.tail and "".join(scanned.tail).count("\ufffd") > len("".join(scanned.tail)) / 10:
        return Diagnosis(
            "unknown",
            f"{path} does not end in text",
            fix="name the job's log. If the log is compressed, unpack it first",
        )
    if not evidence.went_on:
        message = "this log shows no error, but it also shows no progress and no sign that the job finished"
        return Diagnosis("unknown", message, None, tuple(scanned.tail[-_TAIL_LINES:]), ask_slurm, str(path))
    survived = dict.fromkeys(hit.text for hit in evidence.survived if hit.role in ("clue", "exception"))
    message = "this log shows no failure" + (", though the job continued after these lines" if survived else "")
    if any(hit.role == "cpu" for hit in evidence.standing):
        message += ". The job ran on the CPU, and the log does not show that it asked for a GPU"
    return Diagnosis("none", message, evidence=tuple(survived)[:3])


def _state_of_its_job(log: Path) -> str | None:
    """A log of that name in the job's own folder is that job's, and not one copied from another cluster."""
    named = re.search(r"(?<!\d)(\d{1,10}(?:_\d+)?)\.(?:out|err|log)$", log.name)
    return accounting.last_state(named[1], log.resolve().parent) if named else None


def slurms_word(state: str | None) -> Evidence:
    cause = _CAUSE_OF_STATE.get(state or "")
    signature = Signature("vague" if cause == "cancelled" else "fatal", cause)
    return Evidence([Hit(signature, f"the job was ended as {state}")] if cause else [], failed=state == "FAILED")


def conclude(evidence: Evidence, case: Case) -> Diagnosis | None:
    if not (weighed := weigh(evidence)):
        return None
    best, effect = weighed
    name, signature = str(best.cause), best.signature
    led_to = chain_after(best, evidence)[-1:] if effect.cause == name else [effect]
    alike = [hit for hit in evidence.standing if hit.cause == name and name != "python-exception"]
    shown = tuple(dict.fromkeys([*best.frame, *(hit.text for hit in (best, *led_to, *alike))]))[: len(best.frame) + 3]
    message = _message(best, led_to, case)
    # What a GPU's libraries say of a version that they cannot run is no help, but the rules may know.
    if best.role == "vague" and name in _GPU_CAUSES:
        clash = next((found for found in fixes.clashes(case) if found.part in ("gpu", "driver")), None)
        if clash:
            name, message, signature = cause_of(clash), clash.message, Signature("vague")
    fix = fixes.fix_for(name, replace(case, said="\n".join(shown)), signature)
    conda = next((hit for hit in evidence.standing + evidence.survived if hit.cause == "conda-not-activated"), None)
    if conda and name != conda.cause and follows_set_up(best):
        message += ". The conda environment had not been activated"
        shown, fix = (conda.text, *shown), fixes.fix_for(str(conda.cause), case, conda.signature)
    if name != "time-limit" and any(hit.cause == "time-limit" for hit in evidence.standing):
        message += ". The job then reached its time limit"
    place = f"{best.log}, line {best.line}" if best.log else None
    return Diagnosis(name, message, _rank(name, best, case), shown, fix, place)


def _message(best: Hit, led_to: list[Hit], case: Case) -> str:
    message = best.signature.says or causes()[str(best.cause)].says
    if best.role == "vague" and best.cause != "cancelled":
        message = f"most likely, {message}"
    elif best.cause == "node-failure" and "node" in case.facts:
        message = f"the node {case.facts['node']} failed while the job was running"
    if best.cause in _TOLD_BY_THE_EXCEPTION and (best.exception or best.role == "exception"):
        message += f": {_quoted(best)}"
    return message + "".join(f", which led to {_quoted(hit)}" for hit in led_to if hit.exception)


def _quoted(hit: Hit) -> str:
    return (hit.exception or without_prefix(hit.text))[:200]


def cause_of(clash: Finding) -> str:
    """For an error of the compatibility rules."""
    return _CAUSE_OF_CODE.get(clash.code or "") or _CAUSE_OF_PART.get(clash.part, "gpu-not-visible")


def _rank(name: str, best: Hit, case: Case) -> int | None:
    if causes()[name].of_job or (name == "file-not-found" and not best.exception):
        return None
    if name == "rank-stalled":  # It is rank 0 that says so.
        return rank_in(case.facts, "missing")
    return rank_in(case.facts, "failed") if best.worker is None else best.worker


def rank_in(facts: dict[str, str], name: str) -> int | None:
    return int(facts[name][:9]) if name in facts else None


def unknown(what: str, worker: int | None, tail: list[str], place: str | None) -> Diagnosis:
    fix = (
        "look for the cause in the lines above. They are the end of the log, without its routine messages"
        if tail
        else None
    )
    return Diagnosis(
        "unknown", f"{what}, and hpcflow cannot find out why", worker, tuple(tail[-_TAIL_LINES:]), fix, place
    )
