"""OVHcloud AI Training: what a job asks for, and how it is started, followed and stopped."""

import contextlib
import re
import shlex
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from hpcflow.findings import Finding, HpcflowError, note, warning
from hpcflow.places import provider
from hpcflow.places.provider import Job, NoSuchJob, NotStarted, Unavailable, control_area, patiently
from hpcflow.places.schedulers import ovhai
from hpcflow.places.schedulers.cloud import Cloud
from hpcflow.places.schedulers.ovh_storage import Storage, container
from hpcflow.places.state import JobState
from hpcflow.planning.plan import Plan
from hpcflow.planning.planner import Draft, Terms
from hpcflow.slurm.times import format_time

ROOT, _LABEL = "/workspace", "hpcflow"
_WAITING, _ENDING = ("QUEUED", "INITIALIZING", "PENDING"), ("INTERRUPTING", "FINALIZING", "TIMEOUT")
_ENDED = {
    "DONE": "COMPLETED",
    "FAILED": "FAILED",
    "INTERRUPTED": "CANCELLED",
    "ERROR": "ERROR",
    "SYNC_FAILED": "SYNC_FAILED",
}
_USUAL_LONGEST, _SPARE = timedelta(days=7), timedelta(minutes=10)
_CPUS_OF_A_WORKER = 4
_PUSH_SECONDS = 60
_pushed_at: dict[str, float] = {}  # by OVHcloud's id of the job
Record = dict[str, Any]


def run_words(job_id: str, name: str, options: Sequence[object], image: str, command: Sequence[str]) -> list[str]:
    name = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "job"
    ours = ["--name", name, "--label", f"{_LABEL}={job_id}", *map(str, options), "--output", "json"]
    return ["job", "run", *ours, image, "--", *command]


def on_the_time(limit: timedelta) -> Iterator[Finding]:
    if limit > _USUAL_LONGEST:
        message = f"OVHcloud stops a job after 7 days unless your limit was raised, but --time is {format_time(limit)}"
        yield warning("limits", message, "use --time 7-00:00:00 or less, and continue with `hpcflow resume`")


def _timeout_seconds(limit: timedelta) -> int:
    """start.sh keeps the time limit. This is for a job that does not heed it."""
    return int((limit + _SPARE if limit > _USUAL_LONGEST else min(limit + _SPARE, _USUAL_LONGEST)).total_seconds())


def _request(job: Job, cached: Container[str]) -> list[str]:
    plan, control = job.plan, control_area(job.area)
    assert plan.cloud and plan.container
    if plan.gpus_per_node:
        size = ["--gpu", plan.gpus_per_node, *(["--flavor", plan.node.flavor] if plan.node.flavor else [])]
    else:  # Given neither, it would get a GPU.
        each = int(plan.variables.get("HPCFLOW_CORES", _CPUS_OF_A_WORKER))
        size = ["--cpu", min(plan.node.cpus, each * plan.workers)]
    # Through the cache, a TensorBoard job sees the results while they are written. But what is in the cache is not
    # read from the storage again, so the files that change from job to job come in a volume without it.
    modes = {job.area: "rw:cache", control: "ro"} | {area: "ro:cache" if area in cached else "ro" for area in job.data}
    volumes = [f"{container(plan.cloud, area)}:{ROOT}/{area}:{mode}" for area, mode in modes.items()]
    options = [*size, "--timeout", f"{_timeout_seconds(timedelta(minutes=plan.time_limit_minutes or 0))}s"]
    options += [word for volume in volumes for word in ("--volume", volume)]
    command = replace(job, area=f"{control}/{job.id}").command(ROOT)
    return run_words(job.id, plan.job_name, options, plan.container.image, command)


class Ovh(Cloud):
    caches_runs = True

    def connect(self, plan: Plan) -> "Service":
        assert plan.cloud
        return Service(plan.cloud)

    def in_words(self, job: Job) -> str:
        return shlex.join(["ovhai", *_request(job, cached=job.data)])

    def region(self) -> str | None:
        return ovhai.region()

    def terms(self, draft: Draft) -> Terms:
        terms, flavor = super().terms(draft), draft.shape.gpus_per_node and draft.offer.node.flavor
        chosen = [note("site", f"the job's GPUs are of the flavor {flavor}")] if flavor else []
        return replace(terms, findings=[*terms.findings, *chosen, *on_the_time(draft.shape.time)])


class Service(Storage):
    def find(self, job_id: str) -> str | None:
        job = labelled(job_id)
        return str(job["id"]) if job else None

    def start(self, job: Job) -> str:
        # A job before it that made no attempt may have failed for what the cache lacked.
        all_began = job.id.endswith(f"-{job.attempt}")
        cached = [area for area in job.data if all_began and self.has_never_changed(area)]
        return str(started(job.id, _request(job, cached))["id"])

    def state(self, theirs: str) -> JobState:
        status = status_of(theirs)
        state = status["state"]
        timed_out = "TIMEOUT" in [state, *(step.get("state") for step in status.get("history") or [])]
        if state in _ENDED or (timed_out and status.get("finalizedAt")):
            return JobState("ended", "TIMEOUT" if timed_out else _ENDED[state])
        if state == "RUNNING":
            _push(theirs)
            return JobState("running")
        unknown = "" if state in (*_WAITING, *_ENDING) else ", which hpcflow does not know"
        return JobState("pending" if state in _WAITING else "running", f"OVHcloud reports the state {state}{unknown}")

    def log(self, theirs: str) -> str:
        status = status_of(theirs)
        info = status.get("info") or status.get("infos")
        message = info.get("message") if isinstance(info, dict) else info
        try:
            printed = ovhai.ask("job", "logs", theirs)
        except ovhai.Refused as refusal:
            if refusal.status not in (400, 404):  # One that never ran may have no log.
                raise
            printed = ""
        return "\n".join([*printed.splitlines(), *([f"error: OVHcloud says: {message}"] if message else []), ""])

    def stop(self, theirs: str) -> None:
        patiently(lambda: _stop(theirs))

    def release(self, job_id: str) -> None:
        """A job that has ended holds nothing."""


def labelled(job_id: str, under_way: bool = False) -> Record | None:
    """The long list may be only a page of the project's jobs, so the short one of those under way is read first."""
    for more in [[]] if under_way else [[], ["-a"]]:
        for job in patiently(lambda more=more: _listed(more)):  # type: ignore[misc]
            over = (job.get("status") or {}).get("state") in (*_ENDING, *_ENDED)
            if ((job.get("spec") or {}).get("labels") or {}).get(_LABEL) == job_id and not (under_way and over):
                return job
    return None


def _listed(more: list[str]) -> list[Record]:
    answer = ovhai.parsed("job", "list", *more, "--output", "json")
    jobs = answer.get("items") if isinstance(answer, dict) else answer
    if not (isinstance(jobs, list) and all(isinstance(job, dict) and job.get("id") for job in jobs)):
        raise Unavailable("the answer of `ovhai job list` was not a list of jobs")
    return jobs


def started(job_id: str, words: list[str], under_way: bool = False) -> Record:
    """OVHcloud would take the same request twice, so only one that it has turned away is repeated."""

    def send() -> Record | HpcflowError:
        try:
            job = ovhai.parsed(*words)
        except ovhai.Refused as refusal:
            raise NotStarted("cloud", refusal.finding.message, refusal.finding.fix) from None
        except ovhai.Busy:
            raise
        except HpcflowError as failure:
            return failure
        return job if isinstance(job, dict) and job.get("id") else Unavailable("`ovhai job run` gave no job id")

    answer = patiently(send)
    if isinstance(answer, dict):
        return answer
    for pause in provider.PAUSES_SECONDS:  # The request may still be on its way.
        time.sleep(pause)
        if job := labelled(job_id, under_way):
            return job
    raise answer


def _status(theirs: str) -> Record:
    try:
        job = ovhai.parsed("job", "get", theirs, "--output", "json")
    except ovhai.Refused as refusal:
        if refusal.status != 404:
            raise
        fix = "use the region (ovhai config set) and the login (ovhai login) that started it"
        raise NoSuchJob(f"OVHcloud does not know job {theirs} ({refusal.said})", fix) from None
    status = job.get("status") if isinstance(job, dict) else None
    if not (isinstance(status, dict) and isinstance(status.get("state"), str) and status["state"]):
        raise Unavailable(f"OVHcloud gave no state for job {theirs}")
    return status


def status_of(theirs: str) -> Record:
    return patiently(lambda: _status(theirs))


def _push(theirs: str) -> None:
    """It only makes a running job's files newer. The job may have just ended, or the last push may not have."""
    if theirs not in _pushed_at or time.monotonic() - _pushed_at[theirs] >= _PUSH_SECONDS:
        _pushed_at[theirs] = time.monotonic()
        with contextlib.suppress(HpcflowError):
            ovhai.once("job", "push-data", theirs)


def _stop(theirs: str) -> None:
    """The job's state decides: one that has just ended refuses the order, and the reply to one may be lost."""
    failure: HpcflowError = Unavailable(f"OVHcloud was told to stop job {theirs}, but it is not stopping yet")
    try:
        ovhai.once("job", "stop", theirs)
    except HpcflowError as refusal:
        failure = refusal
    if _status(theirs)["state"] not in (*_ENDING, *_ENDED):
        raise failure
