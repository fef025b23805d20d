import json as json_module
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from hpcflow.api import sites
from hpcflow.cli.tables import print_listing, print_table
from hpcflow.findings import as_json, shell_path

command = App(name="sites", help="List, show, discover and check site files.")


@command.command(name="list")
def list_sites(*, json: bool = False) -> None:
    """The shipped sites, and your own.

    For example: `hpcflow sites list`

    Parameters
    ----------
    json
        Print JSON.
    """
    print_listing(sites.site_rows(), json, "There are no sites.")


@command.command
def show(cluster: str) -> None:
    """A site's nodes, partitions and stacks, with all that it extends filled in.

    For example: `hpcflow sites show owens`

    Parameters
    ----------
    cluster
        A site's name or TOML file.
    """
    heading, tables = sites.described(cluster)
    print(heading, end="\n\n")
    for headings, rows in tables:
        if rows:
            print_table(headings, [[str(cell or "-") for cell in row] for row in rows])
            print()


@command.command
def discover(
    *,
    out: Path | None = None,
    probe: bool = False,
    account: Annotated[str | None, Parameter(alias="-A")] = None,
) -> None:
    """On a login node, write a site file from the cluster itself.

    For example: `hpcflow sites discover --probe --out ~/.config/hpcflow/sites/ours.toml`

    Parameters
    ----------
    out
        A new file. Default: print it.
    probe
        Learn the GPUs' model and driver from a two-minute job on each kind of GPU node.
    account
        For those jobs, and as the file's default.
    """
    target = out and sites.new_site_file(out)
    if probe:
        print("Waiting up to ten minutes for the probes to start.", file=sys.stderr)
    text = sites.discover_site(probe=probe, account=account)
    if target is None:
        print(text, end="")
        return
    sites.write_site_file(target, text)
    print(f"Wrote {target}. Read its comments, then use it with: --cluster {shell_path(target)}", file=sys.stderr)


@command.command
def check(cluster: str | None = None, *, json: bool = False) -> int:
    """On a login node, list what has drifted between a site file and the cluster. The exit status is 1 if anything has.

    For example: `hpcflow sites check pitzer-rhel9`

    Parameters
    ----------
    cluster
        A site's name or TOML file. Default: this host's.
    json
        Print JSON.
    """
    findings = sites.check_site(cluster)
    drifted = any(found.severity != "note" for found in findings)
    if json:
        print(json_module.dumps([as_json(found) for found in findings], indent=2))
    else:
        print(
            *findings, "The site file has drifted." if drifted else "The site file agrees with the cluster.", sep="\n"
        )
    return int(drifted)


@command.command
def schema() -> None:
    """Print the JSON Schema of a site file.

    For example: `hpcflow sites schema > site.schema.json`
    """
    print(json_module.dumps(sites.json_schema(), indent=1))
