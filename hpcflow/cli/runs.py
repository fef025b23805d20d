from hpcflow.api.list_runs import run_rows
from hpcflow.cli.switches import Json
from hpcflow.cli.tables import print_listing


def command(*, json: Json = False) -> None:
    """List the runs and sweeps in this folder and its subfolders, newest first.

    For example: `hpcflow runs --json`
    """
    print_listing(run_rows(), json, "There are no runs here.")
