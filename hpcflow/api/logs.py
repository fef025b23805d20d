"""Shows or follows a worker's output."""

from collections.abc import Callable

from hpcflow import places
from hpcflow.findings import InputError
from hpcflow.lifecycle.follow import watch
from hpcflow.lifecycle.outcome import fetch
from hpcflow.logfiles.tail import Tail, as_last_drawn
from hpcflow.places.returns import Need
from hpcflow.runs.folder import Attempt
from hpcflow.runs.lookup import find
from hpcflow.worker.format import records


def show(run: str | None, worker: int, follow: bool, write: Callable[[str], None]) -> str | None:
    """If the worker has not started, returns the end of the job's own log."""
    found, tail = find(run), Tail()
    folder = found.as_run(f"name a point, such as {found.members()[0].shell_path}")
    fetch([folder], Need.RESULTS)
    attempt = folder.latest()[1]
    workers = (attempt and attempt.workers) or folder.plan.workers
    if not 0 <= worker < workers:
        raise InputError("usage", f"{folder.shell_path} has no worker {worker}", f"give 0 to {workers - 1}")

    def pass_on(attempt: Attempt | None, _: object, to_the_end: bool = False) -> None:
        for name in (records.STDOUT, records.STDERR) if attempt else ():
            while attempt and (text := tail.new_lines(attempt.worker(worker) / name, to_the_end)):
                write(as_last_drawn(text))

    if follow:
        watch(folder, None, pass_on, Need.RESULTS)
    job_id, attempt = folder.latest()
    pass_on(attempt, None, to_the_end=True)
    if attempt and attempt.worker(worker).exists():
        return None
    return records.last_lines(places.log_of(folder, job_id), 100) if job_id else ""
