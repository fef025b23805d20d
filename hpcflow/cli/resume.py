from hpcflow.api import handles
from hpcflow.cli.options import ResourceFlags, RunName, given
from hpcflow.cli.waiting import see_through


def command(run: RunName = None, /, *, flags: ResourceFlags = None, wait: bool = False) -> int:
    """Go on from the checkpoint of a failed or cancelled run. Of a sweep, run only the failed points again.

    For example: `hpcflow resume --time 12h --nodes 4`

    Parameters
    ----------
    wait
        Follow the job to its end and print its summary. Local runs always do.
    """
    return see_through(handles.open_run(run).resume(**given(flags)), wait)
