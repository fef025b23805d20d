"""Runs job.txt on this machine."""

import contextlib
import signal
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

import psutil

from hpcflow.backends.setup import run_setup, script_variables
from hpcflow.backends.state import Jobs, JobState
from hpcflow.findings import InputError
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.sweep import SweepFolder


def submit(folder: RunFolder, via: str, after: str | None) -> str:
    if after:
        raise InputError("usage", "a local run cannot wait for a cluster's job", "start it when that has finished")
    run_setup(folder, folder.shell_path)
    return _start(folder.job_script, [folder], {})


def submit_sweep(sweep: SweepFolder, points: Sequence[int]) -> str:
    folders = [sweep.point(index) for index in points]
    run_setup(folders[0], sweep.shell_path)
    return _start(sweep.job_script, folders, {"HPCFLOW_POINTS": " ".join(map(str, points))})


def _start(script: Path, folders: list[RunFolder], more_variables: dict[str, str]) -> str:
    attempts_before = [len(folder.attempts()) for folder in folders]
    # Inside somebody's allocation, these would pass every local worker off as that job's task.
    variables = {name: value for name, value in script_variables().items() if not name.startswith(("SLURM", "PMI"))}
    with RunFolder(script.parent).job_log("local").open("ab") as log:
        process = subprocess.Popen(
            ["bash", str(script)],
            env=variables | more_variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    job_id = f"local-{process.pid}"
    for folder, count in zip(folders, attempts_before, strict=True):
        folder.record_submission(job_id, count, host=socket.gethostname())
    threading.Thread(target=process.wait, daemon=True).start()  # Leaves no zombie in a long-lived notebook.
    return job_id


def states(jobs: Jobs) -> list[JobState]:
    return [_state(folder, job_id) for folder, job_id in jobs]


def _state(folder: RunFolder, job_id: str) -> JobState:
    if process := _process(folder, job_id):
        if not _runs_sweep(process, folder):
            return JobState("running")
        return JobState("ended") if _cancelled(folder, job_id) else JobState("pending", "other points are ahead of it")
    started_here = folder.submission().get("host") == socket.gethostname()
    return JobState("ended" if started_here else "unknown")


def _cancelled(point: RunFolder, job_id: str) -> bool:
    return point.submission().get("cancelled") == job_id


def _has_other_points(job: psutil.Process, folder: RunFolder, jobs: Jobs) -> bool:
    """Then the sweep goes on, and its job.txt passes over those whose cancellation is recorded."""
    named, job_id = {one.path for one, _ in jobs}, f"local-{job.pid}"
    points = SweepFolder(folder.path.parent).points() if _runs_sweep(job, folder) else []
    waiting = [point for point in points if point.latest() == (job_id, None) and not _cancelled(point, job_id)]
    return any(point.path not in named for point in waiting)


def cancel(jobs: Jobs) -> None:
    found = {process: folder for folder, job_id in jobs if (process := _process(folder, job_id))}
    found = {job: folder for job, folder in found.items() if not _has_other_points(job, folder, jobs)}
    # A sweep first, so that it starts no further point.
    for job in sorted(found, key=lambda process: not _runs_sweep(process, found[process])):
        with contextlib.suppress(psutil.Error):
            family = [job, *job.children(recursive=not _runs_sweep(job, found[job]))]
            # Supervisors stop their workers and record it. Before they have started, there is nothing to record.
            for process in [member for member in family if _is_supervisor(member)] or family:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal.SIGTERM)


def _is_supervisor(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[1:3] == ["-m", "hpcflow.worker.supervisor"]
    return False


def _runs_sweep(process: psutil.Process, folder: RunFolder) -> bool:
    with contextlib.suppress(psutil.Error):
        return folder.plan.settings is not None and process.cmdline()[-1:] == [str(folder.path.parent / "job.txt")]
    return False


def _process(folder: RunFolder, job_id: str) -> psutil.Process | None:
    """Process ids are used again, so this one counts only while it runs this folder's job.txt."""
    try:
        process = psutil.Process(int(job_id.removeprefix("local-")))
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        script = "".join(process.cmdline()[-1:])
        ours = script == str(folder.job_script) or (script.endswith("job.txt") and folder.path.samefile(process.cwd()))
    except (ValueError, OSError, psutil.Error):
        return None
    return process if ours or _runs_sweep(process, folder) else None
