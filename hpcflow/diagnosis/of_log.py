"""The diagnosis of a log."""

import re
from dataclasses import replace
from pathlib import Path

from hpcflow.diagnosis import Diagnosis, fixes
from hpcflow.diagnosis.evidence import Evidence, sift, weigh
from hpcflow.diagnosis.fixes import Case
from hpcflow.findings import Finding, InputError
from hpcflow.logfiles.scanner import Hit, scan
from hpcflow.logfiles.signatures import LABEL, Signature, causes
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
    "driver-upgraded": "gpu-not-visible",
}
_CAUSE_OF_PART = {"driver": "driver-too-old", "cuda": "cuda-library-missing", "cudnn": "cudnn-mismatch"}
_GPU_CAUSES = ("gpu-out-of-memory", "cudnn-mismatch")


def diagnose_log(path: Path, site: Site | None) -> Diagnosis:
    try:
        scanned = scan(path)
    except OSError as failure:
        raise InputError("why", f"cannot read {path}: {failure.strerror}", "name a run folder or a log") from None
    evidence = sift(scanned.hits) + slurms_word(_state_of_its_job(path))
    if found := conclude(evidence, Case(scanned.facts, site=site)):
        return found
    if evidence.failed:
        return unknown("the job failed", rank_in(scanned.facts, "failed"), scanned.tail, str(path))
    if scanned.empty:
        fix = "see how the job ended with: sacct -j JOB; its errors may have gone to another file"
        return Diagnosis("unknown", f"{path} is empty", fix=fix)
    if scanned.tail and "".join(scanned.tail).count("\ufffd") > len("".join(scanned.tail)) / 10:
        return Diagnosis(
            "unknown", f"{path} does not end in text", fix="name the job's log, unpacked if it is compressed"
        )
    survived = dict.fromkeys(hit.text for hit in evidence.survived if hit.role != "vague")
    message = "this log shows no failure" + (", though the job went on after these lines" if survived else "")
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
    best = weigh(evidence)
    if best is None:
        return None
    name = str(best.cause)
    own = [hit for hit in evidence.standing if hit.cause == name and hit is not best]
    lines = [*best.frame, best.text, *(hit.text for hit in own if name != "python-exception" or best.role == "vague")]
    message = causes()[name].says
    if best.role == "vague" and name != "cancelled":
        message = f"most likely, {message}"
        # What a GPU's libraries say of a version that they cannot run is no help, but the rules may know.
        clash = next((found for found in fixes.clashes(case) if found.part in ("gpu", "driver")), None)
        if clash and name in _GPU_CAUSES:
            name, message = cause_of(clash), clash.message
    elif name == "python-exception":
        message += f": {re.sub(f'^{LABEL}', '', best.text)[:200]}"
    elif name == "node-failure" and "node" in case.facts:
        message = f"the node {case.facts['node']} failed under the job"
    if name != "time-limit" and any(hit.cause == "time-limit" for hit in evidence.standing):
        message += "; the job then ran into its time limit"
    shown = tuple(dict.fromkeys(lines))[: len(best.frame) + 3]
    fix = fixes.fix_for(name, replace(case, said="\n".join(shown)))
    return Diagnosis(
        name, message, _rank(name, best, case), shown, fix, f"{best.log}, line {best.line}" if best.log else None
    )


def cause_of(clash: Finding) -> str:
    """For an error of the compatibility rules."""
    return _CAUSE_OF_CODE.get(clash.code or "") or _CAUSE_OF_PART.get(clash.part, "gpu-not-visible")


def _rank(name: str, best: Hit, case: Case) -> int | None:
    if causes()[name].of_job:
        return None
    if name == "rank-stalled":  # It is rank 0 that says so.
        return rank_in(case.facts, "missing")
    return rank_in(case.facts, "failed") if best.worker is None else best.worker


def rank_in(facts: dict[str, str], name: str) -> int | None:
    return int(facts[name][:9]) if name in facts else None


def unknown(what: str, worker: int | None, tail: list[str], place: str | None) -> Diagnosis:
    fix = (
        "look for the cause in the lines shown, which are the end of the log without its routine messages"
        if tail
        else None
    )
    return Diagnosis("unknown", f"{what}, for a reason that hpcflow cannot name", worker, tuple(tail[-12:]), fix, place)
