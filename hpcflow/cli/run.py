from pathlib import Path

from hpcflow.api import handles, starting
from hpcflow.api.submitting import send_through
from hpcflow.cli.options import Arguments, Flags, Out, given
from hpcflow.cli.waiting import see_through
from hpcflow.config import with_defaults
from hpcflow.runs.sweep import SweepFolder


def command(
    workload: str,
    /,
    *args: Arguments,
    flags: Flags = None,
    out: Out = None,
    after: str | None = None,
    wait: bool = False,
) -> int:
    """Plan, check and submit a job.

    For example: `hpcflow run train.py --cluster pitzer --nodes 2 --wait -- --lr 0.1`

    Parameters
    ----------
    workload
        mnist, resnet50, finetune, a script, or a run folder to submit as it is.
    after
        A run that must succeed before this one starts.
    wait
        Follow the job to its end and print its summary. Local runs always do.
    """
    if SweepFolder(Path(workload)).exists():
        options = given(flags)
        send_through(
            Path(workload).absolute(), with_defaults({"ssh": options.pop("ssh")}).ssh if "ssh" in options else None
        )
        return see_through(handles.Sweep(workload).resume(**options), wait)
    return see_through(starting.run(workload, args, out=out, after=after, wait=False, **given(flags)), wait)
