import json as json_format
import sys

from hpcflow.api.clean import rows
from hpcflow.cli.options import PlaceFlags, given
from hpcflow.cli.tables import print_table, size_in_words


def command(*runs: str, yes: bool = False, flags: PlaceFlags = None, json: bool = False) -> None:
    """Show what takes room. With --yes, remove the environments that no job needs, or else the runs that are named.

    A live run, an environment in use and any file that hpcflow did not make are left alone.

    For example: `hpcflow clean run1 --yes`

    Parameters
    ----------
    runs
        Finished runs or sweeps, whose logs, records, checkpoints and copy of the code are to go.
    yes
        Remove it. Without this, nothing is changed.
    json
        Print JSON.
    """
    listing = rows(runs, yes, given(flags))
    if json:
        print(json_format.dumps(listing, indent=2))
        return
    headings = ["kind", "name", "size", "removed" if yes else "can go", "note"]
    cells = [
        [
            row["kind"],
            row["name"],
            size_in_words(row["bytes"]),
            size_in_words(row["removable_bytes"]),
            row["note"] or "",
        ]
        for row in listing
    ]
    if cells:
        print_table(headings, cells, numeric=headings[2:4])
    total = sum(row["removable_bytes"] for row in listing)
    if yes or not total:
        print(f"Removed {size_in_words(total)}." if total else "There is nothing to remove.", file=sys.stderr)
    else:
        print(f"Nothing was removed. To free {size_in_words(total)}, add --yes.", file=sys.stderr)
