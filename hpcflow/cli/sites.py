from typing import Any

from cyclopts import App

from hpcflow.cli.tables import print_table
from hpcflow.sites.loading import load_site, site_files
from hpcflow.slurm.times import format_time

command = App(name="sites", help="List or show the known clusters.")


@command.command(name="list")
def list_sites() -> None:
    """The shipped sites, and your own."""
    sites = {name: load_site(name) for name in sorted(site_files())}
    rows = [[name, site.title, ", ".join(site.stacks), site.note or ""] for name, site in sites.items()]
    print_table(["cluster", "title", "TensorFlow", "note"], rows)


@command.command
def show(cluster: str, /) -> None:
    """A site's nodes, partitions and stacks, with all that it extends filled in.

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


def _show(headings: list[str], rows: list[list[Any]]) -> None:
    if rows:
        print_table(headings, [[str(cell or "-") for cell in row] for row in rows])
        print()
