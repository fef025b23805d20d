import json as json_module
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from hpcflow.api import sites
from hpcflow.cli.switches import Json
from hpcflow.cli.tables import print_listing, print_table
from hpcflow.findings import as_json, shell_path

command = App(name="sites", group_parameters="Options")


@command.command(name="list")
def list_sites(*, json: Json = False) -> None:
    """List the clusters that hpcflow knows, including those in your own site files.

    For example: `hpcflow sites list`
    """
    print_listing(sites.site_rows(), json, "There are no sites.")


@command.command
def show(cluster: str) -> None:
    """Show the nodes, partitions and TensorFlow versions of a cluster.

    If the site file extends another file, the output includes the values of both.

    For example: `hpcflow sites show owens`

    Parameters
    ----------
    cluster
        The name of a cluster, or the path of a site file.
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
    """Write a site file for the cluster that you are logged in to.

    Run this command on a login node.

    For example: `hpcflow sites discover --probe --out ~/.config/hpcflow/sites/ours.toml`

    Parameters
    ----------
    out
        The site file to write. It must not exist yet. Default: print the text.
    probe
        Run a two-minute job on each type of GPU node, to find the GPU model and the driver version.
    account
        The Slurm account for the jobs of `--probe`. It also becomes the default account in the site file.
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
def check(cluster: str | None = None, *, json: Json = False) -> int:
    """List the differences between a site file and the real cluster.

    Run this command on a login node. The exit status is 1 if there is a difference.

    For example: `hpcflow sites check pitzer-rhel9`

    Parameters
    ----------
    cluster
        The name of a cluster, or the path of a site file. Default: the cluster that you are logged in to.
    """
    findings = sites.check_site(cluster)
    drifted = any(found.severity != "note" for found in findings)
    if json:
        print(json_module.dumps([as_json(found) for found in findings], indent=2))
    else:
        print(
            *findings,
            "The site file differs from the cluster." if drifted else "The site file agrees with the cluster.",
            sep="\n",
        )
    return int(drifted)


@command.command
def schema() -> None:
    """Print the JSON Schema for site files.

    For example: `hpcflow sites schema > site.schema.json`
    """
    print(json_module.dumps(sites.json_schema(), indent=1))
