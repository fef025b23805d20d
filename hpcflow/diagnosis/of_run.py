"""The diagnosis of a run folder, which has more to go on than a log."""

import contextlib
import re
import shutil
import signal
from dataclasses import replace
from typing import Any

from hpcflow import places
from hpcflow.compat.recipes import UNKNOWN
from hpcflow.diagnosis import Diagnosis, of_log
from hpcflow.diagnosis.evidence import Evidence, sift
from hpcflow.diagnosis.fixes import Case
from hpcflow.diagnosis.of_metrics import with_divergence
from hpcflow.diagnosis.of_probe import examine_worker
from hpcflow.findings import HpcflowError
from hpcflow.lifecycle import stalls
from hpcflow.lifecycle.outcome import Outcome, Worker
from hpcflow.logfiles.scanner import Hit, Scan, scan_if_there
from hpcflow.logfiles.signatures import Signature
from hpcflow.results.metrics import Metrics
from hpcflow.runs.folder import Attempt, RunFolder, read_json
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.worker.format import records, replicas

_WAITED_SECONDS = 20
_TELL_THE_STAFF = "tell the cluster's staff that the node gave the job no GPU"
_AS_ALLOWED = (
    "none is needed in the sandbox, because its GPUs are simulated. Elsewhere, --allow-cpu or HPCFLOW_ALLOW_CPU "
    "let the job use the CPU. If you wanted GPUs, test them with `hpcflow doctor`"
)


def diagnose_run(metrics: Metrics, site: Site | None = None) -> Diagnosis:
    found = _by_state_and_logs(metrics, site)
    with contextlib.suppress(HpcflowError):  # Metrics that are too large to read must not hide the rest.
        return with_divergence(found, metrics)
    return found


def _by_state_and_logs(metrics: Metrics, site: Site | None) -> Diagnosis:
    folder, result = metrics.folder, metrics.result
    with contextlib.suppress(HpcflowError):  # A copied run may name a site file that is not here.
        site = site or load_site(folder.plan.options.get("cluster"))
    attempt, case = result.attempt, Case(site=site, run=folder)
    if attempt is None and result.state in ("pending", "not_submitted"):
        return Diagnosis("none", f"it is {result.state.replace('_', ' ')}" + f": {result.cause}" * bool(result.cause))
    if attempt and result.state in ("completed", "running"):
        found = _drift(metrics.drift) or _on_the_cpu(folder, attempt, result, metrics.trainings, case)
        stall = _stall(folder, result, case) if result.state == "running" else Evidence()
        healthy = "every worker completed" if result.finished else "it is running, and nothing has gone wrong so far"
        if any(worker.status.get("disk_full") for worker in result.workers):
            healthy = f"it is {result.state}, but its disk has been full, so check that its output is complete"
        if attempt.notes:
            healthy += f". However, {'; '.join(attempt.notes)}"
        return of_log.conclude(stall, case) or found or Diagnosis("none", healthy)
    diagnosis = _of_failure(folder, result, case)
    if result.state == "pending":
        return replace(diagnosis, fix="do nothing. The job is back in the queue, and will continue from its checkpoint")
    return diagnosis


def _of_failure(folder: RunFolder, result: Outcome, case: Case) -> Diagnosis:
    attempt, culprit = result.attempt, result.culprit
    log = places.log_of(folder, result.job_id)
    scanned = scan_if_there(log)
    case.facts = dict(scanned.facts)
    evidence = sift(scanned.hits) + _slurms_word(folder, result)
    if attempt and any(worker.state != "not_started" for worker in result.workers):
        # The rest of the job's log is rank 0's output, and what the supervisors copied from the workers'.
        evidence.standing = [hit for hit in evidence.standing if hit.role == "fatal" or hit.cause == "cancelled"]
        timed_out = any(hit.cause == "time-limit" for hit in evidence.standing)
        evidence = Evidence(evidence.standing) + _stall(folder, result, case, timed_out)
        evidence += _warned(attempt, result) + _full_disk(folder, result)
    else:
        for task_log in sorted(folder.submitit.glob(f"{result.job_id}_0_log.out")):
            own = scan_if_there(task_log)
            evidence, scanned = evidence + sift(own.hits), Scan(tail=scanned.tail + own.tail)
    if attempt and culprit and culprit.state == "failed":
        log = attempt.worker(culprit.rank) / records.STDERR
        scanned = scan_if_there(log)
        case.facts |= scanned.facts | {"failed": str(culprit.rank)}
        own_evidence = sift(scanned.hits, of_one_process=True)
        if not folder.plan.gpus_per_node:
            own_evidence.standing = [hit for hit in own_evidence.standing if hit.role != "cpu"]
        # srun cancels the rest of the job for it.
        evidence.standing = [hit for hit in evidence.standing if hit.cause != "cancelled"]
        evidence = own_evidence + evidence
    if folder.plan.recipe.tensorflow != UNKNOWN:
        case.facts |= {"tensorflow": folder.plan.recipe.tensorflow}
    found = of_log.conclude(replace(evidence, failed=True), case)
    if found is None:
        return _without_signature(result, scanned.tail, str(log))
    if found.cause == "node-failure":
        lost = [w for w in result.workers if w.status.get("host") == case.facts.get("node", "") or w.state == "lost"]
        return replace(found, worker=lost[0].rank if lost else None)
    if attempt and culprit and found.cause in ("gpu-not-visible", "cuda-library-missing", "cudnn-mismatch"):
        return _by_examination(attempt, culprit.rank, case, found, f"{_TELL_THE_STAFF}, then: {case.resume()}")
    return found if found.worker is not None or not culprit else replace(found, worker=_own(found, culprit))


def _own(found: Diagnosis, culprit: Worker) -> int | None:
    return culprit.rank if found.cause in ("host-out-of-memory", "mpi-launch-failure") else None


def _slurms_word(folder: RunFolder, result: Outcome) -> Evidence:
    if result.state == "cancelled":
        return Evidence([Hit(Signature("vague", "cancelled"), f"job {result.job_id} was cancelled")])
    state = result.job and result.job.phase == "ended" and result.job.detail
    if not state and result.job_id:
        state = places.scheduler_of(folder).last_word(folder, result.job_id)
    return of_log.slurms_word(state or None)


def _warned(attempt: Attempt, result: Outcome) -> Evidence:
    """The first rank to hear the warning stops them all, so the others may have heard nothing."""
    notes = (read_json(attempt.worker(worker.rank) / records.INTERRUPTED) or {} for worker in result.workers)
    if not any(note.get("signal") == "SIGUSR2" for note in notes):
        return Evidence()
    return Evidence(
        [Hit(Signature("fatal", "time-limit"), "the workers saved their work when Slurm warned of the time limit")]
    )


def _stall(folder: RunFolder, result: Outcome, case: Case, timed_out: bool = False) -> Evidence:
    stall, verdict = stalls.find(folder, result), result.attempt and result.attempt.stalled
    # Rank 0 may well go on alone for a while, and ranks that never meet wait for nobody.
    patience = _WAITED_SECONDS if timed_out else stalls.IDLE_SECONDS
    if stall and stall.kind == "left" and not verdict and (folder.plan.task.alone or stall.seconds < patience):
        stall = None
    if stall and stall.worker is not None:
        case.facts["missing"] = str(stall.worker)
    texts = [stall.text] if stall and not stall.hits else []
    texts += [f"--stall-limit ended the job, because {verdict}"] if verdict else []
    return Evidence([*(stall.hits if stall else ()), *(Hit(Signature("clue", "rank-stalled"), text) for text in texts)])


def _full_disk(folder: RunFolder, result: Outcome) -> Evidence:
    """Then nothing else could be written down."""
    noted = [worker.rank for worker in result.workers if worker.status.get("disk_full")]
    silent = any(worker.state in ("lost", "unknown") for worker in result.workers)
    if not (noted or (silent and shutil.disk_usage(folder.path).free < 2**16)):
        return Evidence()
    text = f"worker {noted[0]} found the run folder's disk full" if noted else "the run folder's disk is full"
    return Evidence([Hit(Signature("clue", "disk-quota"), text)])


def _drift(drift: replicas.Drift | None) -> Diagnosis | None:
    return Diagnosis("replicas-drifted", drift.message, drift.worker, fix=drift.fix) if drift else None


def _on_the_cpu(
    folder: RunFolder, attempt: Attempt, result: Outcome, trainings: list[dict[str, Any]], case: Case
) -> Diagnosis | None:
    rank = next((rank for rank, facts in enumerate(trainings) if facts.get("device") == "CPU"), None)
    if rank is None or not folder.plan.gpus_per_node:
        return None
    scanned = scan_if_there(attempt.worker(rank) / records.STDERR)
    hits = [hit for hit in scanned.hits if hit.role == "cpu"]
    hits = hits or [Hit(Signature("cpu", "gpu-not-visible"), f"worker {rank} trained on the CPU")]
    found = of_log.conclude(Evidence(hits), replace(case, facts=scanned.facts))
    assert found
    run = folder.shell_path
    # `resume` refuses a run that has completed, and one that is still running.
    again = f"hpcflow rerun {run}" if result.finished else f"hpcflow cancel {run}, and: {case.resume()}"
    fix = _AS_ALLOWED if any(hit.signature.allowed for hit in hits) else _TELL_THE_STAFF
    found = _by_examination(attempt, rank, case, found, f"{fix}, then: {again}")
    how = "completed" if result.finished else "is running"
    return replace(found, message=f"the job {how}, but on the CPU, so its GPUs were not used: {found.message}")


def _by_examination(attempt: Attempt, rank: int, case: Case, found: Diagnosis, fix_without_gpu: str) -> Diagnosis:
    """The supervisor examined the node, and the compatibility rules can say what was amiss there."""
    report = examine_worker(attempt, rank, case.site)
    clash = next((finding for finding in (report.findings if report else []) if finding.severity == "error"), None)
    if clash is None:
        return replace(found, worker=rank)
    fix = fix_without_gpu if clash.code == "job-without-gpu" else clash.fix  # It did ask for them.
    return replace(found, cause=of_log.cause_of(clash), message=clash.message, worker=rank, fix=fix or found.fix)


def _without_signature(result: Outcome, tail: list[str], log: str) -> Diagnosis:
    rank = result.culprit.rank if result.culprit else None
    said = [re.sub(r"^(error|  fix): ", "", line) for line in tail[-2:]]
    if len(tail) > 1 and tail[-2].startswith("error: ") and tail[-1].startswith("  fix: "):
        return Diagnosis("refused", said[0], rank, (tail[-2],), said[1], log)
    what = f"worker {rank} failed ({result.cause})" if result.culprit else f"the job failed ({result.cause})"
    found = of_log.unknown(what, rank, tail, log if tail else None)
    if result.culprit and result.culprit.status.get("exit_code") == 128 + signal.SIGKILL:
        return replace(
            found, fix="the kernel sends SIGKILL when memory runs out. Compare the summary's peak MiB column with --mem"
        )
    return found
