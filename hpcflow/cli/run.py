from hpcflow.api import run
from hpcflow.cli.options import After, Arguments, Flags, Out, Workload, given
from hpcflow.cli.switches import Wait
from hpcflow.cli.waiting import see_through


def command(
    workload: Workload,
    /,
    *args: Arguments,
    flags: Flags = None,
    out: Out = None,
    after: After = None,
    wait: Wait = False,
    dry_run: bool = False,
) -> int:
    """Check a job and submit it.

    hpcflow copies your code into a new run folder, installs the packages, writes the batch script and submits it. If
    you give an existing run folder, hpcflow submits that folder without changes.

    For example: `hpcflow run train.py --cluster pitzer --nodes 2 --wait -- --lr 0.1`

    Parameters
    ----------
    dry_run
        Show the batch script, the expected start time and the highest possible cost. Submit nothing.
    """
    options = given(flags)
    started = run.run_a_sweep(workload, {"args": args, "out": out, "dry_run": dry_run}, after, **options)
    if dry_run:
        print(run.run(workload, args, out=out, after=after, dry_run=True, **options))
        return 0
    return see_through(started or run.run(workload, args, out=out, after=after, wait=False, **options), wait)
