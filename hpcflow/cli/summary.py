from typing import Literal

from hpcflow.cli.frames import print_summary


def command(
    *runs: str,
    by: Literal["worker", "epoch", "run", "item"] = "worker",
    format: Literal["table", "csv", "json"] = "table",
) -> None:
    """Tabulate what every worker did.

    For example: `hpcflow summary --by epoch --format csv`

    Parameters
    ----------
    runs
        Run folders, sweeps or job ids. Default: the latest run.
    by
        What a row stands for. Default: worker. Items are the inputs of a map.
    format
        Default: table, which shows only the main columns.
    """
    print_summary(runs, by, format)
