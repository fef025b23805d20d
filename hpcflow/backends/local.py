"""Runs job.txt on this machine."""

import contextlib
import signal
import socket
import subprocess
import threading

import psutil

from hpcflow.backends.setup import run_setup, script_variables
from hpcflow.backends.state import JobState
from hpcflow.runs.folder import RunFolder


def submit(folder: RunFolder, via: str) -> str:
    run_setup(folder)
    attempts_before = len(folder.attempts())
    # Inside somebody's allocation, these would pass every local worker off as that job's task.
    variables = {name: value for name, value in script_variables().items() if not name.startswith(("SLURM", "PMI"))}
    with folder.job_log("local").open("ab") as log:
        process = subprocess.Popen(
            ["bash", str(folder.job_script)],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    job_id = f"local-{process.pid}"
    folder.record_submission(job_id, attempts_before, host=socket.gethostname())
    threading.Thread(target=process.wait, daemon=True).start()  # Leaves no zombie in a long-lived notebook.
    return job_id


def state(folder: RunFolder, job_id: str) -> JobState:
    if _process(folder, job_id):
        return JobState("running")
    submission = folder.submission()
    started_here = (submission.get("job_id"), submission.get("host")) == (job_id, socket.gethostname())
    return JobState("ended" if started_here else "unknown")


def cancel(folder: RunFolder, job_id: str) -> None:
    job = _process(folder, job_id)
    if job is None:
        return
    family = [job, *job.children(recursive=True)]
    supervisors = []
    for process in family:
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[1:3] == ["-m", "hpcflow.worker.supervisor"]:
                supervisors.append(process)
    # Supervisors stop their workers and record it. Before they have started, there is nothing to record.
    for process in supervisors or family:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal.SIGTERM)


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
    return process if ours else None
