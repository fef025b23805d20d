from pathlib import Path

from hpcflow.api import report


def command(*runs: str, out: Path | None = None) -> None:
    """Write a report with tables and charts, as one HTML file that works offline.

    If you give several runs or a sweep, the report compares them.

    For example: `hpcflow report run1 run2 --out comparison.html`

    Parameters
    ----------
    runs
        Run folders, sweep folders or job ids. Default: the latest run.
    out
        The file to write. Default: `report.html` in the run folder, or in the current folder for several runs.
    """
    print(report.report(*runs, out=out))
