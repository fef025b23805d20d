from typing import Literal

from hpcflow.cli.frames import print_summary


def command(
    *runs: str,
    by: Literal["worker", "epoch", "run", "item"] | None = None,
    best: str | None = None,
    direction: Literal["min", "max"] | None = None,
    format: Literal["table", "csv", "json"] = "table",
) -> None:
    """Tabulate what every worker did, or rank a sweep's points.

    For example: `hpcflow summary --by epoch --format csv`

    Parameters
    ----------
    runs
        Run folders, sweeps or job ids. Default: the latest run.
    by
        What a row stands for. Default: worker. Items are the inputs of a map.
    best
        Rank the runs by this metric, each at its best epoch.
    direction
        Which end of that metric is best. Default: min for a loss or an error, and max for an accuracy or a score.
    format
        Default: table, which shows only the main columns.
    """
    print_summary(runs, by or ("worker" if best is None else "run"), format, best, direction)
