"""A trial: a real run folder of the probe workload, built on the login node and run in the doctor's job."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from hpcflow.bash.templates import piece
from hpcflow.checkup import software
from hpcflow.checkup.allocation import Allocation, NotStarted
from hpcflow.checkup.candidate import Candidate
from hpcflow.checkup.login import Login
from hpcflow.checkup.search import Failure
from hpcflow.diagnosis.of_run import diagnose_run
from hpcflow.lifecycle.create import write_plan
from hpcflow.lifecycle.outcome import outcome
from hpcflow.places.state import JobState
from hpcflow.planning import job_script, launchers
from hpcflow.planning.plan import Plan
from hpcflow.results.metrics import Metrics
from hpcflow.runs import writer
from hpcflow.runs.folder import RunFolder, read_json
from hpcflow.sites.schema import Site
from hpcflow.worker.format import records

Mode = Literal["alone", "together", "warned"]
_LONGEST_SECONDS = 8 * 60  # The driver may have to compile TensorFlow for the card.
_WARNING_SECONDS = 90  # Slurm looks at time limits every 30 seconds.
_TEARING_DOWN = re.compile(r"tasks? [\d,-]+: (Exited|Terminated|Killed)|Terminating Step|Force Terminated|CANCELLED AT")


def with_reason(cause: str, lines: Sequence[str]) -> str:
    """Adds the last of a launcher's lines that tells more than that the step ended."""
    return ": ".join([cause, *[line.strip() for line in lines if not _TEARING_DOWN.search(line)][-1:]])


def _start_seconds() -> int:
    given = os.environ.get("HPCFLOW_START_SECONDS", "")
    return int(given) if given.isdecimal() else 45


@dataclass
class Trial:
    folder: RunFolder
    there: str
    gave_up: str | None = None  # why it was ended
    by_timer: bool | None = None  # whether Slurm's timer sent the warning, once one was sent

    def of_ranks(self, name: str) -> list[dict[str, Any]]:
        ranks = (
            records.worker_folder(self.folder.path / "attempt_1", rank) for rank in range(self.folder.plan.workers)
        )
        return [read_json(rank / name) or {} for rank in ranks]

    @property
    def facts(self) -> list[dict[str, Any]]:
        return self.of_ranks(records.TRAINING)

    def passed(self, check: str) -> bool:
        return all(facts.get("checks", {}).get(check) for facts in self.facts)

    def of_nodes(self, kind: str) -> list[tuple[str, str]]:
        """Each node, with a path that is `missing` there or a `network` that it has."""
        rows = (line.split(" ", 2) for line in records.last_lines(self.folder.path / "nodes", 1000).splitlines())
        return sorted({(row[1], row[2]) for row in rows if len(row) == 3 and row[0] == kind})

    def failure(self, site: Site, sign: str, height: int = 0, message: str | None = None) -> Failure | None:
        """None if it completed, and `message` has nothing against it."""
        result = outcome(self.folder, JobState("ended"))
        command = f"{job_script.launch_line(self.folder.plan)}    # in {self.there}/job.txt"
        if message or self.gave_up:
            return Failure(message or str(self.gave_up), None, command, "", sign, height)
        if result.state == "completed":
            return None
        found = diagnose_run(Metrics(self.folder, result), site)
        cause = result.cause if result.cause and not result.cause.startswith("exit status") else found.message
        if not any(self.of_ranks(records.STATUS)):  # Then only the launcher's words say why.
            cause = with_reason(cause, found.evidence)
        return Failure(cause.removeprefix("error: "), None, command, "\n".join(found.evidence), sign, height)


class Trials:
    def __init__(self, login: Login) -> None:
        self.login, self.allocation, self._count = login, Allocation(login), 0
        self.latest: Trial | None = None

    def write(self, plan: Plan) -> str:
        self._count += 1
        folder = RunFolder(self.login.folder / f"trial_{self._count}")
        folder.path.mkdir()
        writer.copy_shared(folder, None)
        write_plan(folder, plan)
        self.login.send(folder.path.name)
        return folder.path.name

    def run(self, candidate: Candidate, mode: Mode) -> Trial | Failure:
        """A Failure where it did not get as far as the launcher."""
        if failure := software.load_modules(self.login, candidate):
            return replace(failure, sign="modules", height=-1)
        seen = software.look_at_storage(self.login, candidate)
        name = self.write(_for_mode(candidate.plan, mode))
        if not seen.get("ready"):
            self.allocation.release()  # Its nodes would idle for minutes.
            if failure := software.build(self.login, name)[0]:
                return replace(failure, sign="build", height=-1)
        script = piece("doctor/trial.sh.j2", start_seconds=_start_seconds(), python=f"{seen['environment']}/bin/python")
        (self.login.folder / name / "trial.sh").write_text(script + "\n")
        self.login.send(f"{name}/trial.sh")
        try:
            self.allocation.hold(candidate.plan)
        except NotStarted as refusal:
            self.allocation.release()
            return refusal.failure
        trial = self.latest = Trial(RunFolder(self.login.folder / name), f"{self.login.there}/{name}")
        self._see_through(trial)
        if missing := trial.of_nodes("missing"):
            node, path = missing[0]
            shares_folder = not any(path.endswith("plan.json") for _, path in missing)
            fix = "set HPCFLOW_CACHE_DIR to a folder" if shares_folder else "run the doctor in a folder"
            message = f"the node {node} does not see {path.removesuffix('/bin/python').removesuffix('/plan.json')}"
            sign = "storage" if shares_folder else "job"
            return Failure(
                message, f"{fix} that the compute nodes share", f"srun --nodelist={node} ls {path}", "", sign
            )
        return trial

    def _see_through(self, trial: Trial) -> None:
        began = time.monotonic()
        since: dict[str, float] = {}

        def lasts(stage: str, seconds: float) -> bool:
            return time.monotonic() - since.setdefault(stage, time.monotonic()) > seconds

        def has_to_stop() -> bool:
            stage = "timing" if trial.passed("allreduce") else "allreduce"
            if all("warned" in facts for facts in trial.facts):
                if trial.by_timer is None:
                    trial.by_timer = self.allocation.warn(trial.folder.plan)
                if lasts("warning", _WARNING_SECONDS if trial.by_timer else _start_seconds()):
                    trial.gave_up = "the time limit warning did not reach every rank"
            elif trial.passed("convolution") and lasts(stage, 2 * _start_seconds()):
                trial.gave_up = f"the allreduce did not end in {2 * _start_seconds()} seconds"
            elif time.monotonic() - began > _LONGEST_SECONDS:
                trial.gave_up = f"the trial did not end in {_LONGEST_SECONDS // 60} minutes"
            return bool(trial.gave_up)

        self.allocation.run(trial.folder.path.name, has_to_stop)


def _for_mode(plan: Plan, mode: Mode) -> Plan:
    variables = plan.variables | {"HPCFLOW_PROBE": mode}
    if mode != "alone":
        return plan.model_copy(update={"variables": variables})
    # With this engine the supervisors do not meet, and the probe does not start it.
    variables |= {"HPCFLOW_LAUNCHER": "srun", "HPCFLOW_ENGINE": "horovod"}
    return plan.model_copy(update={"variables": variables, "launcher": launchers.under_slurm(None).words})
