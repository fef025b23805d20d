import json as json_module

from hpcflow.api.handles import run_rows
from hpcflow.cli.tables import print_table


def command(*, json: bool = False) -> None:
    """List the runs and sweeps below this folder, the latest first.

    For example: `hpcflow runs --json`

    Parameters
    ----------
    json
        Print JSON.
    """
    rows = run_rows()
    if json:
        print(json_module.dumps(rows, indent=2))
    elif rows:
        print_table(list(rows[0]), [[str(value or "-") for value in row.values()] for row in rows])
    else:
        print("There are no runs here.")
