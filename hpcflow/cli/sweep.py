from pathlib import Path

from hpcflow.api import sweep
from hpcflow.cli.options import After, Arguments, Flags, Out, Workload, given
from hpcflow.cli.waiting import see_through


def command(
    workload: Workload,
    /,
    *args: Arguments,
    grid: tuple[str, ...] = (),
    settings: Path | None = None,
    parallel: int | None = None,
    flags: Flags = None,
    out: Out = None,
    after: After = None,
    wait: bool = False,
) -> int:
    """Run the same code with many different settings, as one Slurm job array.

    Each combination of settings is called a point.

    For example: `hpcflow sweep train.py --grid lr=0.1,0.01 --grid batch-size=64,128`

    Parameters
    ----------
    grid
        A setting and its values, as `NAME=VALUE,VALUE`. Your script receives `--NAME VALUE`, or `NAME=VALUE` if it uses
        Hydra. If one of its arguments is `{NAME}` or `X={NAME}`, the value goes there instead. Repeat this option to
        try every combination.
    settings
        A CSV file with one column for each setting and one row for each point.
    parallel
        How many points can run at the same time. Default: 8 on a cluster, 1 on this computer.
    wait
        Wait until all points end, then print their summary. hpcflow always waits for a local sweep.
    """
    axes, options = sweep.parse_grid(grid), given(flags)
    return see_through(
        sweep.sweep(
            workload, args, grid=axes, settings=settings, parallel=parallel, out=out, after=after, wait=False, **options
        ),
        wait,
    )
