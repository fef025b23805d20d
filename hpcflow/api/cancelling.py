"""Stops jobs, or says that it could not."""

import contextlib
from collections.abc import Sequence

from hpcflow.api.preparing import log
from hpcflow.backends import backend_of, strays_of
from hpcflow.findings import HpcflowError
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.runs.folder import RunFolder


def cancel(folders: Sequence[RunFolder]) -> bool:
    """False if nothing was under way."""
    pairs = zip(folders, outcomes(folders), strict=True)
    jobs = [(folder, result.job_id) for folder, result in pairs if result.job_id and not result.finished]
    strays = [job for job in strays_of(folders) if job not in jobs]
    if not (jobs or strays):
        return False
    # First, so that whoever follows the job does not take its end for a failure.
    for folder, job_id in jobs:
        with contextlib.suppress(OSError):  # A full disk is no reason to let a job run.
            folder.record_cancellation(job_id)
    try:
        backend_of(folders[0]).cancel([*jobs, *strays])
    except HpcflowError:
        for folder, _ in jobs:
            with contextlib.suppress(OSError):
                folder.record_cancellation(None)
        raise
    return True


def stop_attended(folders: Sequence[RunFolder]) -> None:
    """For a job that is not to outlive the command that started it."""
    there = [folder for folder in folders if folder.exists()]
    if there and cancel(there):
        from hpcflow.lifecycle.follow import follow_all

        follow_all(there, None, progress=False)
        log.info("Stopped.")
