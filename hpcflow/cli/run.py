from hpcflow.api import run
from hpcflow.cli.options import After, Arguments, Flags, Out, Workload, given
from hpcflow.cli.waiting import see_through


def command(
    workload: Workload,
    /,
    *args: Arguments,
    flags: Flags = None,
    out: Out = None,
    after: After = None,
    wait: bool = False,
    dry_run: bool = False,
) -> int:
    """Plan, check and submit a job. Given a run folder, submit that as it is.

    For example: `hpcflow run train.py --cluster pitzer --nodes 2 --wait -- --lr 0.1`

    Parameters
    ----------
    wait
        Follow the job to its end and print its summary. Local runs always do.
    dry_run
        Show the script, the likely start and the greatest cost, and submit nothing.
    """
    options = given(flags)
    started = run.run_a_sweep(workload, {"args": args, "out": out, "dry_run": dry_run}, after, **options)
    if dry_run:
        print(run.run(workload, args, out=out, after=after, dry_run=True, **options))
        return 0
    return see_through(started or run.run(workload, args, out=out, after=after, wait=False, **options), wait)
