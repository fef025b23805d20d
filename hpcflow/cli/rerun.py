from hpcflow.api.rerun import rerun
from hpcflow.cli.options import Out, ResourceFlags, RunName, given
from hpcflow.cli.switches import Wait
from hpcflow.cli.waiting import see_through


def command(run: RunName = None, /, *, flags: ResourceFlags = None, out: Out = None, wait: Wait = False) -> int:
    """Repeat a run or a sweep from the beginning, in a new folder.

    The new run has the same code, packages and settings. Options that you leave out keep the values of the old run.

    For example: `hpcflow rerun myrun --out again`
    """
    return see_through(rerun(run, out=out, wait=False, **given(flags)), wait)
