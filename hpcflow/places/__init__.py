"""Where a job runs: a scheduler, and the transport that reaches it."""

from pathlib import Path
from typing import cast

from hpcflow import kinds
from hpcflow.places.scheduler import Scheduler
from hpcflow.runs.folder import RunFolder


def scheduler_named(name: str) -> Scheduler:
    return cast(Scheduler, kinds.load(kinds.SCHEDULERS[name]))


def scheduler_of(folder: RunFolder) -> Scheduler:
    return scheduler_named(folder.plan.scheduler).reaching(folder)


def log_of(folder: RunFolder, job_id: str | None) -> Path:
    return folder.path / scheduler_named(folder.plan.scheduler).log_name(job_id or "")
