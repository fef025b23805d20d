"""Has the worker's probe look at this machine, or reads what it saw in a job, and judges that."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from hpcflow import shipped
from hpcflow.analysis.outcome import Outcome, Worker
from hpcflow.compat.on_machine import check_observed
from hpcflow.compat.report import CudaReport
from hpcflow.compat.rules import doubt
from hpcflow.findings import Finding, HpcflowError, InputError, error
from hpcflow.planning.containers import Container
from hpcflow.runs.folder import Attempt, read_json
from hpcflow.sites.schema import Site
from hpcflow.worker.format import records

# Gives another Python the worker package and nothing else of ours: neither our __init__.py, which needs 3.11, nor
# the packages that lie beside it. The current folder is dropped from its path too.
_BOOTSTRAP = """
import runpy, sys, types
sys.path[:] = filter(None, sys.path)
sys.modules["hpcflow"] = package = types.ModuleType("hpcflow")
package.__path__ = [sys.argv[1]]
runpy.run_module("hpcflow.worker.probe", run_name="__main__")
"""


def examine_here(python: str | None, site: Site | None) -> CudaReport:
    """Without `python`, the one on the PATH, unless only the one that runs hpcflow has a TensorFlow."""
    if python:
        return check_observed(observe(os.path.expanduser(python)), site)
    observations = []
    for candidate in dict.fromkeys(filter(None, [shutil.which("python"), shutil.which("python3"), sys.executable])):
        try:
            observations.append(observe(candidate))
        except HpcflowError:  # `python` is Python 2 on many clusters.
            if candidate == sys.executable:
                raise
        if observations and observations[-1]["tensorflow"]:
            return check_observed(observations[-1], site)
    return check_observed(observations[0], site)


def observe(python: str, wrapper: Sequence[str] = ()) -> dict[str, Any]:
    try:
        command = [*wrapper, python, "-B", "-c", _BOOTSTRAP, str(shipped.PACKAGE)]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        return dict(json.loads(result.stdout.splitlines()[-1]))
    except OSError as failure:
        said = str(failure.strerror)
    except (IndexError, ValueError, TypeError):
        said = "".join(result.stderr.splitlines()[-1:])
    raise InputError("python", f"cannot examine {python}: {said}", "name a Python of 3.6 or newer")


def observe_image(container: Container) -> dict[str, Any]:
    package = str(shipped.PACKAGE)
    if container.runtime == "apptainer":
        program = shutil.which("apptainer") or "singularity"
        wrapper = [program, "--silent", "exec", "--no-privs", "--bind", package, "--env", "PYTHONNOUSERSITE=1"]
    else:
        wrapper = ["docker", "run", "--rm", "--entrypoint", "", "--volume", f"{package}:{package}:ro"]
    try:
        return observe("python3", [*wrapper, *container.options, os.path.expanduser(container.image)])
    except InputError as failure:
        said = failure.finding.message.partition(": ")[2]
        fix = f"check its name, and that {container.runtime} works here"
        raise InputError("image", f"cannot look into {container.image} with {container.runtime}: {said}", fix) from None


def examine_worker(attempt: Attempt, rank: int, site: Site | None = None) -> CudaReport | None:
    """None if it left no readable record."""
    try:
        return check_observed(read_json(attempt.worker(rank) / records.PROBE) or {}, site)
    except (KeyError, TypeError, ValueError):
        return None


def judge_probe(result: Outcome, site: Site) -> CudaReport:
    """The findings of a finished probe job."""
    findings, rows, pretend = [], [], False
    for worker in result.workers:
        report = result.attempt and examine_worker(result.attempt, worker.rank, site)
        tried = (result.attempt and read_json(result.attempt.worker(worker.rank) / records.TRAINING)) or {}
        on_gpu = tried.get("device") not in (None, "CPU")
        worked = on_gpu and all(tried["checks"].values())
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
            doubt("gpu", "the probe ran on CPUs, as HPCFLOW_ALLOW_CPU lets it, so it shows nothing of GPUs")
        )
    elif result.state != "completed":
        speak = error if result.culprit else doubt
        findings.append(
            speak("gpu", f"the probe job {result.state}: {result.cause}", f"see {result.log}" if result.log else None)
        )
    return CudaReport(list(dict.fromkeys(findings)), {"workers": rows})


def _softened(found: Finding) -> Finding:
    return Finding(found.part, "note" if found.severity == "note" else "warning", found.message, found.fix)


def _from_trials(worker: Worker, tried: dict[str, Any]) -> list[Finding]:
    where = f"worker {worker.rank} on {worker.status.get('host')}"
    findings = []
    if tried.get("device") == "CPU":
        findings.append(error("gpu", f"TensorFlow saw no GPU for {where}", "put right the other findings first"))
    for name, part in {"convolution": "cudnn", "allreduce": "horovod"}.items():
        passed = tried.get("checks", {}).get(name, "not reached")
        if passed is False or (passed is None and worker.state == "failed"):
            outcome = "gave wrong numbers" if passed is False else f"failed: {worker.cause}"
            findings.append(error(part, f"the {name} of {where} {outcome}", f"read worker_{worker.rank}/stderr"))
    return findings
