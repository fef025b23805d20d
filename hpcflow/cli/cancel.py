import sys

from hpcflow.api import cancelling, handles
from hpcflow.cli.options import RunName
from hpcflow.runs import lookup


def command(run: RunName = None, /) -> None:
    """Stop a run or a sweep. What can save its work does so first, and `resume` goes on from there.

    The exit status is not 0 if it could not be stopped.

    For example: `hpcflow cancel myrun`
    """
    found = lookup.find(run)
    if cancelling.cancel(lookup.runs_in(found)):
        print(f"Cancelled {found.path.name}.", file=sys.stderr)
    else:
        state = handles.open_run(found.path).state.replace("_", " ")
        print(f"{found.path.name} is {state}, so there is nothing to cancel.", file=sys.stderr)
