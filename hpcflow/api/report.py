"""Writes an HTML report."""

import os
from pathlib import Path

from hpcflow.api import PathLike
from hpcflow.runs import lookup


def report(*runs: PathLike, out: PathLike | None = None) -> Path:
    """Write a report as one HTML file, and return its path. For several runs or a sweep, the report compares them.

    Parameters
    ----------
    out
        The file to write. The default is `report.html` in the run folder, or in the current folder for several runs.
    """
    from hpcflow.reports.page import write

    found = [lookup.find(run) for run in runs or [None]]
    default = found[0].path / "report.html" if len(found) == 1 else Path("report.html")
    return write(found, Path(os.path.expanduser(out or default)).absolute())
