"""Runs job.txt on this machine."""

import os
import socket
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hpcflow.bash.templates import joined, piece
from hpcflow.findings import Finding, InputError, note
from hpcflow.places.scheduler import Scheduler
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transports.here import script_variables
from hpcflow.planning.plan import Plan
from hpcflow.planning.planner import Shell
from hpcflow.planning.request import Request
from hpcflow.sites.schema import Site
from hpcflow.worker.format.programs import nvidia_smi

_LOG = "local.out"


class Local(Scheduler):
    job_id = "local-$$"
    longest_pause_seconds = 0

    def subject(self, site_title: str) -> str:
        return "a local run"

    def shell(self, plan: Plan) -> Shell:
        return replace(super().shell(plan), advice=["Start it with `hpcflow run FOLDER`, or `bash job.txt`."])

    def sweep_script(self, plan: Plan, points: int, parallel: int, alike: bool) -> str:
        what = f"# A sweep of {points} points. Each is a run folder, and its job.txt does the work."
        return joined(
            "#!/bin/bash", [what, piece("strict.sh"), piece("local/sweep.sh.j2", last=points - 1, parallel=parallel)]
        )

    def completed(self, site: Site) -> Site:
        name, node = next(iter(site.node_types.items()))
        gpus = [] if "gpus" in node.model_fields_set or len(site.node_types) > 1 else _visible_gpus()
        if not gpus:
            return site
        found = {"gpus": len(gpus), "gpu_model": gpus[0]["name"], "driver": gpus[0]["driver"]}
        return site.model_copy(update={"node_types": {name: node.model_copy(update=found)}})

    def check(self, request: Request, site: Site) -> None:
        found = any("gpus" in node.model_fields_set for node in site.node_types.values())
        if request.gpus_per_node and not found and (request.nodes or 1) == 1:  # Or the fix would need --nodes too.
            said = (nvidia_smi() or {"complaint": "there is no nvidia-smi"})[
                "complaint"
            ] or "CUDA_VISIBLE_DEVICES hides them"
            message = f"--gpus-per-node is {request.gpus_per_node}, but this machine has no GPUs to use: {said}"
            raise InputError("limits", message, "see why with `hpcflow check-cuda`; for the CPU, use --gpus-per-node 0")

    def remarks(self, plan: Plan) -> Iterator[Finding]:
        if plan.gpus_per_node and "gpus_per_node" not in plan.options and plan.node.gpu_model:
            yield note(
                "gpu", f"this run will use this machine's {plan.node.gpu_model}", "for the CPU, use --gpus-per-node 0"
            )

    def attended(self, plan: Plan) -> bool:
        return True

    def log_name(self, job_id: str) -> str:
        return _LOG

    def submit(self, submission: Submission) -> str:
        if submission.after:
            raise InputError(
                "usage", "a local run cannot wait for a cluster's job", "start this run when that job has finished"
            )
        self.transport.push(submission)
        return submission.recorded(lambda: _start(submission), host=socket.gethostname())

    def states(self, jobs: Jobs) -> list[JobState]:
        from hpcflow.places.schedulers import local_jobs  # Only they pay for psutil.

        return local_jobs.states(jobs)

    def cancel(self, jobs: Jobs) -> None:
        from hpcflow.places.schedulers import local_jobs

        local_jobs.cancel(jobs)


def _visible_gpus() -> list[dict[str, Any]]:
    gpus, listed = list((nvidia_smi() or {}).get("gpus", [])), os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return gpus
    names = [name.strip() for name in listed.split(",")]
    shown = [int(name) if name.isdecimal() else 0 for name in names if name.isdecimal() or name[:4] in ("GPU-", "MIG-")]
    return [gpus[index] for index in shown if index < len(gpus)]


def _start(submission: Submission) -> str:
    # Inside somebody's allocation, these would pass every local worker off as that job's task.
    variables = {name: value for name, value in script_variables().items() if not name.startswith(("SLURM", "PMI"))}
    if submission.points:
        variables["HPCFLOW_POINTS"] = " ".join(map(str, submission.points))
    with (submission.home.path / _LOG).open("ab") as log:
        process = subprocess.Popen(
            ["bash", str(submission.home.job_script)],
            cwd=submission.home.path,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # Leaves no zombie in a long-lived notebook.
    return f"local-{process.pid}"
