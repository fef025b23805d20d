from hpcflow.api import run
from hpcflow.cli.options import Arguments, Flags, Out, given
from hpcflow.cli.waiting import see_through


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
    options = given(flags)
    started = run.run_a_sweep(workload, **options) or run.run(
        workload, args, out=out, after=after, wait=False, **options
    )
    return see_through(started, wait)
