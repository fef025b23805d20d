"""Judges what the workers saw of their nodes."""

from typing import Any, Literal

from hpcflow.compat.on_machine import check_observed
from hpcflow.compat.report import CudaReport
from hpcflow.compat.rules import doubt
from hpcflow.findings import Finding, error
from hpcflow.lifecycle.outcome import Outcome, Worker
from hpcflow.runs.folder import Attempt, read_json
from hpcflow.sites.schema import Site
from hpcflow.worker.format import records


def examine_worker(attempt: Attempt, rank: int, site: Site | None = None) -> CudaReport | None:
    """None if it left no readable record."""
    try:
        return check_observed(read_json(attempt.worker(rank) / records.PROBE) or {}, site)
    except (KeyError, TypeError, ValueError):
        return None


def judge_probe(result: Outcome, site: Site) -> CudaReport:
    """The findings of a finished probe job."""
    findings: list[Finding] = []
    rows, pretend = [], False
    for worker in result.workers:
        report = result.attempt and examine_worker(result.attempt, worker.rank, site)
        tried = (result.attempt and read_json(result.attempt.worker(worker.rank) / records.TRAINING)) or {}
        on_gpu = tried.get("device") not in (None, "CPU")
        claimed_only = str(tried.get("device")).startswith("pretend")
        worked = on_gpu and not claimed_only and "checks" in tried and all(tried["checks"].values())
        if claimed_only:
            findings.append(doubt("gpu", "the sandbox's GPUs are simulated, so the probe says nothing about real GPUs"))
        pretend |= bool(tried.get("cpu_allowed")) and not on_gpu
        # What has been seen to work outweighs what the tables expect.
        findings += [_softened(found) if worked else found for found in (report.findings if report else [])]
        findings += _from_trials(worker, tried)
        machine = report.details["machine"] if report else None
        where = {"worker": worker.rank, "host": worker.status.get("host"), "device": tried.get("device")}
        rows.append(
            where | dict.fromkeys(["convolution", "allreduce"]) | tried.get("checks", {}) | {"machine": machine}
        )
    if pretend and result.state == "completed" and all(row["convolution"] and row["allreduce"] for row in rows):
        findings = [_softened(found) for found in findings]
        findings.append(
            doubt("gpu", "the probe ran on CPUs, because HPCFLOW_ALLOW_CPU is set, so it says nothing about GPUs")
        )
    elif result.state != "completed":
        speak = error if result.culprit else doubt
        findings.append(
            speak("gpu", f"the probe job {result.state}: {result.cause}", f"see {result.log}" if result.log else None)
        )
    return CudaReport(list(dict.fromkeys(findings)), {"workers": rows})


def _softened(found: Finding) -> Finding:
    severity: Literal["note", "warning"] = "note" if found.severity == "note" else "warning"
    return Finding(found.part, severity, found.message, found.fix, code=found.code)


def _from_trials(worker: Worker, tried: dict[str, Any]) -> list[Finding]:
    where = f"worker {worker.rank} on {worker.status.get('host')}"
    findings = []
    if tried.get("device") == "CPU":
        findings.append(error("gpu", f"TensorFlow saw no GPU for {where}", "fix the other findings first"))
    for name, part in {"convolution": "cudnn", "allreduce": "horovod"}.items():
        passed = tried.get("checks", {}).get(name, "not reached")
        if passed is False or (passed is None and worker.state == "failed"):
            outcome = "gave wrong numbers" if passed is False else f"failed: {worker.cause}"
            findings.append(error(part, f"the {name} of {where} {outcome}", f"read worker_{worker.rank}/stderr"))
    return findings
