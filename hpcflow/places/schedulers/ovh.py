"""OVHcloud AI Training, through the ovhai program, which keeps the login. Each area is a container of its storage."""

import json
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcflow.findings import HpcflowError
from hpcflow.places import returns
from hpcflow.places.provider import LOG, Job, Store, Unavailable, patiently
from hpcflow.places.returns import Need
from hpcflow.places.schedulers.cloud import Cloud
from hpcflow.places.state import JobState
from hpcflow.planning.plan import Plan

_ROOT, _LABEL, _BOARD_PORT = "/workspace", "hpcflow", 6006
_WAITING = ("QUEUED", "INITIALIZING", "PENDING")
_ENDED = {
    "DONE": "COMPLETED",
    "FAILED": "FAILED",
    "INTERRUPTED": "CANCELLED",
    "ERROR": "ERROR",
    "SYNC_FAILED": "SYNC_FAILED",
}
_FILES_IN_A_CALL = 500
_ANSWER_SECONDS = 120
# Its exit statuses are not documented, so its words decide.
_REFUSALS = {
    r"\b401\b|unauthori[sz]ed|expired|not logged": (
        "OVHcloud refused the login; it may have expired",
        "run: ovhai login",
    ),
    r"\b402\b|payment|credit|quota": ("the OVHcloud project has too little credit or quota", "see its control panel"),
}
_PASSING = r"\b(429|50[0-4])\b|too many requests|timed? ?out|connection|error sending request"


def _container(plan: Plan, area: str) -> str:
    assert plan.cloud
    return f"{plan.cloud.bucket}-{area.replace('/', '-')}@{plan.cloud.region}"


def _run(job_id: str, plan: Plan, options: list[str], command: Sequence[str]) -> list[str]:
    assert plan.container
    name = re.sub(r"[^a-z0-9]+", "-", plan.job_name.lower()).strip("-")[:40] or "job"
    return [
        "job",
        "run",
        "--name",
        name,
        "--label",
        f"{_LABEL}={job_id}",
        *options,
        "--output",
        "json",
        plan.container.image,
        "--",
        *command,
    ]


def _request(job: Job) -> list[str]:
    plan = job.plan
    # Given neither, it would get a GPU.
    size = ["--gpu", plan.gpus_per_node] if plan.gpus_per_node else ["--cpu", min(plan.node.cpus, 4 * plan.workers)]
    # With `cache`, a TensorBoard job sees the results while they are written.
    volumes = [f"{_container(plan, job.area)}:{_ROOT}/{job.area}:rw:cache"]
    volumes += [f"{_container(plan, area)}:{_ROOT}/{area}:ro" for area in job.data]
    # start.sh keeps the time limit. This is for a job that does not heed it.
    options = [
        *size,
        "--timeout",
        f"{(plan.time_limit_minutes or 0) * 60 + 600}s",
        *(w for one in volumes for w in ("--volume", one)),
    ]
    return _run(job.id, plan, list(map(str, options)), job.command(_ROOT))


class Ovh(Cloud):
    def connect(self, plan: Plan) -> "Service":
        return Service(plan)

    def in_words(self, job: Job) -> str:
        return shlex.join(["ovhai", *_request(job)])


class Service:
    def __init__(self, plan: Plan) -> None:
        if not shutil.which("ovhai"):
            fix = "install OVHcloud's command-line program (not the Python package of that name), then: ovhai login"
            raise HpcflowError("cloud", "there is no ovhai on this machine", fix)
        self._plan = plan

    def _once(self, words: list[str], cwd: str | None = None, missing: str | None = None) -> str:
        """`missing` is the answer where the thing asked about does not exist."""
        seconds = None if cwd else _ANSWER_SECONDS
        try:
            result = subprocess.run(
                ["ovhai", *words],
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"ovhai gave no answer in {seconds} seconds") from None
        if result.returncode == 0:
            return result.stdout
        said = re.sub(
            r"(?i)(bearer|token[=:]?) *\S{16,}", r"\1 ...", " ".join((result.stderr or result.stdout).split())
        )[:300]
        if missing is not None and re.search(r"(?i)\b404\b|not found", said):
            return missing
        for sign, (message, fix) in _REFUSALS.items():
            if re.search(sign, said, re.IGNORECASE):
                raise HpcflowError("cloud", message, fix)
        if result.returncode < 0 or re.search(_PASSING, said, re.IGNORECASE):
            raise Unavailable(f"OVHcloud did not answer: {said}")
        raise HpcflowError("cloud", f"ovhai {' '.join(words[:2])} failed: {said}", "see OVHcloud's control panel")

    def _ask(self, *words: str, cwd: str | None = None, missing: str | None = None) -> str:
        return patiently(lambda: self._once(list(words), cwd, missing))

    def _listing(self, area: str) -> str:
        return self._ask("bucket", "object", "list", _container(self._plan, area), missing="")

    def stored(self, area: str) -> set[str]:
        return set(re.findall(r"\b[0-9a-f]{64}\b", self._listing(area)))

    def upload(self, area: str, files: dict[str, Path]) -> None:
        with tempfile.TemporaryDirectory() as folder:  # An object is named by the path that it is given as.
            for name, path in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).symlink_to(path.absolute())
            names = list(files)
            for first in range(0, len(names), _FILES_IN_A_CALL):
                self._ask(
                    "bucket",
                    "object",
                    "upload",
                    _container(self._plan, area),
                    *names[first : first + _FILES_IN_A_CALL],
                    cwd=folder,
                )

    def download(self, area: str, need: Need, versions: dict[str, str], store: Store) -> dict[str, str]:
        if need < Need.RESULTS:  # ovhai picks only by a name's start, so these few are asked for one by one.
            starts = [word for word in self._listing(area).split() if re.fullmatch(returns.pattern(need), word)]
        else:
            starts = returns.starts(need, LOG)
        with tempfile.TemporaryDirectory() as folder:
            for start in starts:
                self._ask(
                    "bucket",
                    "object",
                    "download",
                    _container(self._plan, area),
                    *(["--prefix", start] if start else []),
                    cwd=folder,
                    missing="",
                )
            for path in (path for path in Path(folder).rglob("*") if path.is_file()):
                with path.open("rb") as file:
                    store(str(path.relative_to(folder)), file)
        return {}

    def _look_for(self, job_id: str) -> str | None:
        listed = _parsed(self._once(["job", "list", "--all", "--output", "json"]))
        jobs = listed.get("items", []) if isinstance(listed, dict) else listed
        return next((str(job["id"]) for job in jobs if (job["spec"].get("labels") or {}).get(_LABEL) == job_id), None)

    def find(self, job_id: str) -> str | None:
        return patiently(lambda: self._look_for(job_id))

    def _started(self, job_id: str, words: list[str]) -> str:
        return patiently(lambda: self._look_for(job_id) or str(_parsed(self._once(words))["id"]))

    def start(self, job: Job) -> str:
        return self._started(job.id, _request(job))

    def _status(self, theirs: str) -> dict[str, Any]:
        return dict(_parsed(self._ask("job", "get", theirs, "--output", "json", missing="{}")).get("status") or {})

    def state(self, theirs: str) -> JobState:
        status = self._status(theirs)
        state = status.get("state")
        timed_out = "TIMEOUT" in [state, *(step.get("state") for step in status.get("history") or [])]
        if not status or state in _ENDED or (timed_out and status.get("finalizedAt")):
            return JobState("ended", "TIMEOUT" if timed_out else _ENDED.get(str(state), ""))
        if state == "RUNNING":
            self._ask("job", "push-data", theirs)
            return JobState("running")
        known = state in (*_WAITING, "INTERRUPTING", "FINALIZING", "TIMEOUT")
        said = f"OVHcloud has it as {state}" + ", which hpcflow does not know" * (not known)
        return JobState("pending" if state in _WAITING else "running", said)

    def log(self, theirs: str) -> str:
        status = self._status(theirs)
        info = status.get("info") or status.get("infos")
        message = info.get("message") if isinstance(info, dict) else info
        return self._ask("job", "logs", theirs, missing="") + f"error: OVHcloud says: {message}\n" * bool(message)

    def stop(self, theirs: str) -> None:
        self._ask("job", "stop", theirs, missing="")

    def release(self, job_id: str) -> None:
        """A job that has ended holds nothing."""

    def start_board(self, job_id: str, areas: dict[str, str], auth: bool, minutes: int) -> tuple[str, str]:
        """TensorBoard over runs' areas, by name. Returns the job's id and its URL."""
        options = ["--cpu", "1", "--default-http-port", str(_BOARD_PORT), "--timeout", f"{minutes * 60}s"]
        for name, area in areas.items():
            options += ["--volume", f"{_container(self._plan, area)}:{_ROOT}/runs/{name}:ro:cache"]
        command = [
            "tensorboard",
            "--logdir",
            f"{_ROOT}/runs",
            "--bind_all",
            "--port",
            str(_BOARD_PORT),
            "--load_fast",
            "false",
        ]
        theirs = self._started(job_id, _run(job_id, self._plan, options + ["--unsecure-http"] * (not auth), command))
        status = self._status(theirs)
        return theirs, str(status.get("url") or status.get("jobUrl"))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise Unavailable("ovhai's answer was cut short") from None
