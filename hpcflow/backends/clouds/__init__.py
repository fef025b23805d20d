"""The back end of clouds: upload, start one container, and fetch what it wrote. A `Provider` speaks to each."""

import importlib
import logging
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from hpcflow.backends.clouds import shipping
from hpcflow.backends.clouds.provider import Job, Provider, ProviderModule, Unavailable
from hpcflow.backends.state import Jobs, JobState
from hpcflow.findings import InputError
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror
from hpcflow.runs.sweep import SweepFolder
from hpcflow.worker.format import items, records

_log = logging.getLogger("hpcflow")
_WHILE_RUNNING = ("attempt_", "cloud.out")
_AT_THE_END = (*_WHILE_RUNNING, "model/", f"{items.LABELLED}/")


def module_of(folder: RunFolder) -> ProviderModule:
    return cast(ProviderModule, importlib.import_module(f"{__name__}.{folder.plan.scheduler}"))


def area_of(folder: RunFolder) -> str:
    """Where the run's files are kept there."""
    mirror = Mirror(folder.path)
    if mirror["name"] is None:
        mirror.update(name=secrets.token_hex(5))
    return f"runs/{mirror['name']}"


def next_job(folder: RunFolder) -> Job:
    """Its id is ours, and the same until it is known to have started, so that it can be looked for."""
    area, mirror = area_of(folder), Mirror(folder.path)
    job_id = f"{folder.plan.scheduler}-{mirror['name']}-{len(mirror['jobs'] or {}) + 1}"
    instances = len(shipping.left_to_do(folder)) if folder.plan.machines else 1
    attempt = max((one.number for one in folder.attempts()), default=0) + 1
    return Job(job_id, folder.plan, area, shipping.data_areas(folder.plan), attempt, instances)


def preview(folder: RunFolder) -> str:
    """What a submission would send now. It connects to nothing."""
    job = next_job(folder)
    uploads = [f"upload {source} -> {area}" for area, source in job.data.items()]
    return "\n".join([f"upload {folder.path} -> {job.area}", *uploads, module_of(folder).in_words(job)])


def submit(folder: RunFolder, via: str, after: str | None) -> str:
    if after:
        raise InputError("usage", f"{folder.plan.site_title} cannot hold a job for another", "leave out --after")
    mirror, job = Mirror(folder.path), next_job(folder)
    if not job.instances:
        raise InputError(
            "map", f"every input of {folder.shell_path} is done already", "give another --out to start afresh"
        )
    mirror.update(unreported=not mirror["jobs"] or mirror["unreported"])
    provider = module_of(folder).connect(folder.plan)
    theirs = provider.find(job.id)
    if theirs is None:
        shipping.upload(folder, job, provider)
        mirror.update(reply_awaited=job.id)
        theirs = provider.start(job)
    _record(folder, job.id, theirs)
    _log.info("%s knows it as %s.", folder.plan.site_title, theirs)
    return job.id


def _record(folder: RunFolder, job_id: str, theirs: str) -> None:
    mirror = Mirror(folder.path)
    folder.record_submission(job_id, len(folder.attempts()), via=folder.plan.scheduler)
    mirror.update(jobs=(mirror["jobs"] or {}) | {job_id: theirs}, reply_awaited=None)


def submit_sweep(sweep: SweepFolder, points: Sequence[int]) -> str:
    raise InputError("sweep", "a cloud has no job arrays", "start each point with `hpcflow run`")


def states(jobs: Jobs) -> list[JobState]:
    """Also fetches what the jobs have written, and releases what those that have ended still hold."""
    return [_state(folder, job_id) for folder, job_id in jobs]


def _state(folder: RunFolder, job_id: str) -> JobState:
    mirror = Mirror(folder.path)
    if (ending := mirror.ending_of(job_id)) is not None:
        return JobState("ended", ending)
    if not (job_id or mirror["reply_awaited"]):
        return JobState("unknown")
    try:
        provider = module_of(folder).connect(folder.plan)
        if (awaited := mirror["reply_awaited"]) and (theirs := provider.find(awaited)):
            _record(folder, job_id := awaited, theirs)
        if job_id not in (mirror["jobs"] or {}):
            return JobState("unknown")
        state = provider.state(mirror["jobs"][job_id])
        if state.phase == "ended":
            provider.release(job_id)
        if state.phase != "pending":
            _fetch(folder, provider, job_id, state)
    except Unavailable as failure:
        said = f"{failure.finding.message}; this is as it was last fetched"
        return JobState("running" if folder.latest()[1] else "pending", said, stale=True)
    return state


def _fetch(folder: RunFolder, provider: Provider, job_id: str, state: JobState) -> None:
    mirror, ended = Mirror(folder.path), state.phase == "ended"
    versions = provider.download(
        area_of(folder), _AT_THE_END if ended else _WHILE_RUNNING, mirror["versions"] or {}, mirror.store
    )
    mirror.update(versions=versions)
    if ended:
        if folder.plan.inputs:
            items.write_frame(folder.path)
        if not (log := folder.job_log(job_id)).exists():  # It never got as far as our script.
            with records.replacing(Path(log)) as file:
                file.write(provider.log(mirror["jobs"][job_id]).encode())
        mirror.record_endings({job_id: state.detail})


def cancel(jobs: Jobs) -> None:
    for folder, job_id in jobs:
        provider = module_of(folder).connect(folder.plan)
        try:
            provider.stop(Mirror(folder.path)["jobs"][job_id])
        finally:
            provider.release(job_id)
