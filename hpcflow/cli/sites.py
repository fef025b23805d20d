import json as json_module
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from hpcflow.api import surveying
from hpcflow.cli.tables import print_listing, print_table
from hpcflow.findings import InputError, as_json
from hpcflow.runs.folder import shell_path
from hpcflow.sites.json_schema import json_schema
from hpcflow.sites.loader import load_site, site_files
from hpcflow.slurm.times import format_time
from hpcflow.worker.format import records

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
    sites = {name: load_site(name) for name in sorted(site_files())}
    rows = [
        {"cluster": name, "title": site.title, "tensorflow": list(site.stacks), "note": site.note}
        for name, site in sites.items()
    ]
    print_listing(rows, json, "There are no sites.")


@command.command
def show(cluster: str) -> None:
    """A site's nodes, partitions and stacks, with all that it extends filled in.

    For example: `hpcflow sites show owens`

    Parameters
    ----------
    cluster
        A site's name or TOML file.
    """
    site = load_site(cluster)
    print(site.title + (f": {site.note}" if site.note else ""), end="\n\n")
    nodes = [
        [name, node.count, node.cores, node.memory_mib, f"{node.gpus} {node.gpu_model or ''}" if node.gpus else None]
        for name, node in site.node_types.items()
    ]
    partitions = [
        [name, ", ".join(p.node_types), p.min_nodes, p.max_nodes, p.max_time and format_time(p.max_time)]
        for name, p in site.partitions.items()
    ]
    stacks = [
        [
            name + " (default)" * (name == site.defaults.tensorflow),
            s.build,
            s.python,
            s.python_module,
            " ".join(s.cuda_modules),
        ]
        for name, s in site.stacks.items()
    ]
    _show(["nodes", "count", "cores", "MiB", "GPUs"], nodes)
    _show(["partition", "nodes", "at least", "at most", "time"], partitions)
    _show(["TensorFlow", "build", "Python", "Python module", "CUDA modules"], stacks)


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
    out = out and out.expanduser()
    if out and (os.path.lexists(out) or out.suffix.lower() != ".toml"):
        raise InputError("site", f"{out} exists already, or does not end in .toml", "choose another --out")
    if probe:
        print("Waiting up to ten minutes for the probes to start.", file=sys.stderr)
    text = surveying.discover_site(probe=probe, account=account)
    if out is None:
        print(text, end="")
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with records.replacing(out) as file:
        file.write(text.encode())
    print(f"Wrote {out}. Read its comments, then use it with: --cluster {shell_path(out)}", file=sys.stderr)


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
    findings = surveying.check_site(cluster)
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
    print(json_module.dumps(json_schema(), indent=1))


def _show(headings: list[str], rows: list[list[Any]]) -> None:
    if rows:
        print_table(headings, [[str(cell or "-") for cell in row] for row in rows])
        print()
