import sys
from typing import Annotated

from cyclopts import Parameter

from hpcflow.api import logs
from hpcflow.cli.options import RunName


def command(run: RunName = None, /, *, worker: int = 0, follow: Annotated[bool, Parameter(alias="-f")] = False) -> None:
    """Show what a worker has printed to stdout and stderr.

    If no worker has started, hpcflow shows the log of the job itself.

    For example: `hpcflow logs myrun --worker 3 --follow`

    Parameters
    ----------
    worker
        The rank of the worker. Default: 0.
    follow
        Keep showing new output until the run ends, even if the job is requeued.
    """
    instead = logs.show(run, worker, follow, lambda text: print(text, end="", flush=True))
    if instead is not None:
        print(f"Worker {worker} has not started.", file=sys.stderr)
        if instead:
            print(instead)
