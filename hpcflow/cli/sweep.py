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
    """Run a workload once for each setting, as one job array.

    For example: `hpcflow sweep train.py --grid lr=0.1,0.01 --grid batch-size=64,128`

    Parameters
    ----------
    grid
        NAME=VALUE,VALUE. Each point gets --NAME VALUE, or for Hydra NAME=VALUE. An argument {NAME} or X={NAME}
        takes the value instead. May be repeated, for every combination.
    settings
        A CSV file with a column for each option and a row for each point.
    parallel
        How many points may run at once. Default: 8 on a cluster, 1 locally.
    wait
        Follow the points to their end and print their summary. Local sweeps always do.
    """
    axes, options = sweep.parse_grid(grid), given(flags)
    return see_through(
        sweep.sweep(
            workload, args, grid=axes, settings=settings, parallel=parallel, out=out, after=after, wait=False, **options
        ),
        wait,
    )
