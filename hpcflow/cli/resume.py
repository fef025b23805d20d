from hpcflow.api import handles
from hpcflow.cli.options import ResourceFlags, RunName, given
from hpcflow.cli.switches import Wait
from hpcflow.cli.waiting import see_through


def command(run: RunName = None, /, *, flags: ResourceFlags = None, wait: Wait = False) -> int:
    """Continue a failed or cancelled run from its checkpoint.

    For a sweep, hpcflow runs only the failed points again. Options that you leave out keep the values of the run.

    For example: `hpcflow resume --time 12h --nodes 4`
    """
    return see_through(handles.open_run(run).resume(**given(flags)), wait)
