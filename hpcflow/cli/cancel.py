import sys

from hpcflow.api import cancel, handles
from hpcflow.cli.options import RunName


def command(run: RunName = None, /, *, gone: bool = False) -> None:
    """Stop a run or a sweep.

    A job that can save a checkpoint saves one first, and `hpcflow resume` continues from that checkpoint. The exit
    status is not 0 if hpcflow could not stop the job.

    For example: `hpcflow cancel myrun`

    Parameters
    ----------
    gone
        Record the job as ended. Use this if the job was deleted from its cloud, or if its folder was deleted from the
        login node.
    """
    handle = handles.open_run(run)
    if cancel.cancelled(handle, gone):
        print(f"Cancelled {handle.path.name}.", file=sys.stderr)
    else:
        print(
            f"{handle.path.name} is {handle.state.replace('_', ' ')}, so there is nothing to cancel.", file=sys.stderr
        )
