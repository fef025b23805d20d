import sys
from typing import Annotated

from cyclopts import Parameter

from hpcflow.cli.options import RunName
from hpcflow.findings import InputError
from hpcflow.lifecycle.follow import watch
from hpcflow.lifecycle.outcome import outcome
from hpcflow.logfiles.tail import Tail, as_last_drawn
from hpcflow.runs.folder import Attempt, RunFolder
from hpcflow.runs.lookup import find
from hpcflow.runs.mirror import mirror_of
from hpcflow.worker.format import records


def command(run: RunName = None, /, *, worker: int = 0, follow: Annotated[bool, Parameter(alias="-f")] = False) -> None:
    """Show a worker's stdout and stderr, or the job's own log if no worker has started.

    For example: `hpcflow logs myrun --worker 3 --follow`

    Parameters
    ----------
    worker
        Its rank. Default: 0.
    follow
        Go on until the run has finished, across requeues.
    """
    folder, tail = find(run), Tail()
    if not isinstance(folder, RunFolder):
        raise InputError(
            "run", f"{folder.shell_path} is a sweep", f"name a point, such as {folder.point(0).shell_path}"
        )
    attempt = outcome(folder).attempt if mirror_of(folder) else folder.latest()[1]
    workers = (attempt and attempt.workers) or folder.plan.workers
    if not 0 <= worker < workers:
        raise InputError("usage", f"{folder.shell_path} has no worker {worker}", f"give 0 to {workers - 1}")

    def show(attempt: Attempt | None, _: object, to_the_end: bool = False) -> None:
        for name in (records.STDOUT, records.STDERR) if attempt else ():
            while attempt and (text := tail.new_lines(attempt.worker(worker) / name, to_the_end)):
                print(as_last_drawn(text), end="", flush=True)

    if follow:
        watch(folder, None, show)
    job_id, attempt = folder.latest()
    show(attempt, None, to_the_end=True)
    if not (attempt and attempt.worker(worker).exists()):
        print(f"Worker {worker} has not started.", file=sys.stderr)
        if job_id and (text := records.last_lines(folder.job_log(job_id), 100)):
            print(text)
