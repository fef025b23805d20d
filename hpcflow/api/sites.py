"""Site files: listing, showing, discovering and checking them."""

import os
from pathlib import Path
from typing import Any

from hpcflow.api import PathLike
from hpcflow.findings import Finding, InputError
from hpcflow.sites.json_schema import json_schema as json_schema
from hpcflow.sites.loader import load_site, site_files
from hpcflow.slurm.times import format_time
from hpcflow.worker.format import records

Table = tuple[list[str], list[list[Any]]]  # headings and rows


def discover_site(*, probe: bool = False, account: str | None = None) -> str:
    """Return the text of a site file for the cluster that you are logged in to.

    Parameters
    ----------
    probe
        Run a two-minute job on each type of GPU node, to find the GPU model and the driver version.
    account
        The Slurm account for those jobs. It also becomes the default account in the site file.
    """
    from hpcflow.discovery.draft import discover

    return discover(probe, account)


def check_site(cluster: PathLike | None = None) -> list[Finding]:
    """Compare a site file with the cluster that you are logged in to. Return a `Finding` for each difference."""
    from hpcflow.config import with_defaults
    from hpcflow.discovery import draft, drift
    from hpcflow.sites import modules

    site = load_site(with_defaults({"cluster": cluster}).cluster)
    if site.scheduler != "slurm":
        raise InputError("site", f"the site {site.name} is not a Slurm cluster", "name the cluster to check")
    return list(dict.fromkeys(drift.compare(site, draft.live_inventory(), modules.catalogue())))


def site_rows() -> list[dict[str, Any]]:
    sites = {name: load_site(name) for name in sorted(site_files())}
    return [
        {"cluster": name, "title": site.title, "tensorflow": list(site.stacks), "note": site.note}
        for name, site in sites.items()
    ]


def described(cluster: str) -> tuple[str, list[Table]]:
    """A heading, and the tables of its nodes, partitions and stacks."""
    site = load_site(cluster)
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
    return site.title + (f": {site.note}" if site.note else ""), [
        (["nodes", "count", "cores", "MiB", "GPUs"], nodes),
        (["partition", "nodes", "at least", "at most", "time"], partitions),
        (["TensorFlow", "build", "Python", "Python module", "CUDA modules"], stacks),
    ]


def new_site_file(out: Path) -> Path:
    """Before minutes go into discovering what to write in it."""
    out = out.expanduser()
    if os.path.lexists(out) or out.suffix.lower() != ".toml":
        raise InputError("site", f"{out} exists already, or does not end in .toml", "choose another --out")
    return out


def write_site_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with records.replacing(path) as file:
        file.write(text.encode())
