import sys

from hpcflow.api import handles
from hpcflow.cli.options import RunName


def command(run: RunName = None, /) -> None:
    """Stop a run or a sweep. What can save its work does so first, and `resume` goes on from there.

    For example: `hpcflow cancel myrun`
    """
    handle = handles.open_run(run)
    if (state := handle.state) in ("pending", "running"):
        handle.cancel()
        print(f"Cancelled {handle.path.name}.", file=sys.stderr)
    else:
        print(f"{handle.path.name} is {state.replace('_', ' ')}, so there is nothing to cancel.", file=sys.stderr)
