import json as json_format
import sys

from hpcflow.api.clean import rows
from hpcflow.cli.options import PlaceFlags, given
from hpcflow.cli.switches import Json
from hpcflow.cli.tables import print_table, size_in_words


def command(*runs: str, yes: bool = False, flags: PlaceFlags = None, json: Json = False) -> None:
    """Show how much disk space environments and runs use, and free that space.

    With `--yes`, hpcflow removes the environments that no job needs. If you name runs, it removes those runs instead.
    It never removes a run that has not ended, an environment in use, or a file that hpcflow did not create.

    For example: `hpcflow clean run1 --yes`

    Parameters
    ----------
    runs
        Finished runs or sweeps to remove. This deletes their logs, records, checkpoints and copy of the code.
    yes
        Really remove the files. Without this option, hpcflow changes nothing.
    """
    listing = rows(runs, yes, given(flags))
    if json:
        print(json_format.dumps(listing, indent=2))
        return
    headings = ["kind", "name", "size", "removed" if yes else "removable", "note"]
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
