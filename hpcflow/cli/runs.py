from hpcflow.api.list_runs import run_rows
from hpcflow.cli.tables import print_listing


def command(*, json: bool = False) -> None:
    """List the runs and sweeps below this folder, the latest first.

    For example: `hpcflow runs --json`

    Parameters
    ----------
    json
        Print JSON.
    """
    print_listing(run_rows(), json, "There are no runs here.")
