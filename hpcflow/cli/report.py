from pathlib import Path

from hpcflow.api import report


def command(*runs: str, out: Path | None = None) -> None:
    """Write one HTML file that opens offline. Several runs, or a sweep's points, are compared.

    For example: `hpcflow report run1 run2 --out comparison.html`

    Parameters
    ----------
    runs
        Run folders, sweeps or job ids. Default: the latest run.
    out
        Default: report.html in the run's folder or, for several, in this one.
    """
    print(report.report(*runs, out=out))
