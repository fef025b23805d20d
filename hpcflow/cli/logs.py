import sys
from typing import Annotated

from cyclopts import Parameter

from hpcflow.api import logs
from hpcflow.cli.options import RunName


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
    instead = logs.show(run, worker, follow, lambda text: print(text, end="", flush=True))
    if instead is not None:
        print(f"Worker {worker} has not started.", file=sys.stderr)
        if instead:
            print(instead)
