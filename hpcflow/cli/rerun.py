from hpcflow.api.rerun import rerun
from hpcflow.cli.options import Out, ResourceFlags, RunName, given
from hpcflow.cli.waiting import see_through


def command(run: RunName = None, /, *, flags: ResourceFlags = None, out: Out = None, wait: bool = False) -> int:
    """Start a run or a sweep anew in another folder, with the code, packages and settings that it had.

    For example: `hpcflow rerun myrun --out again`

    Parameters
    ----------
    wait
        Follow the job to its end and print its summary. Local runs always do.
    """
    return see_through(rerun(run, out=out, wait=False, **given(flags)), wait)
