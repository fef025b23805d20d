from typing import Literal

from hpcflow.cli.frames import print_summary


def command(
    *runs: str,
    by: Literal["worker", "epoch", "run", "item"] | None = None,
    best: str | None = None,
    direction: Literal["min", "max"] | None = None,
    format: Literal["table", "csv", "json"] = "table",
) -> None:
    """Show a table of results for each worker, epoch or run. You can also rank the points of a sweep.

    For example: `hpcflow summary --by epoch --format csv`

    Parameters
    ----------
    runs
        Run folders, sweep folders or job ids. Default: the latest run.
    by
        What each row shows. An item is one input of `hpcflow map`. Default: `worker`, or `run` with `--best`.
    best
        Rank the runs by this metric. hpcflow uses the best epoch of each run.
    direction
        Whether the lowest or the highest value of `--best` wins. Default: `min` for a loss or an error, `max` for an
        accuracy or a score.
    format
        How to print the results. `table` shows only the main columns. Default: `table`.
    """
    print_summary(runs, by or ("worker" if best is None else "run"), format, best, direction)
