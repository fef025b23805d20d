"""Compares a site file with the live cluster."""

from collections.abc import Iterator
from datetime import timedelta

from hpcflow.discovery.hardware import open_partitions
from hpcflow.findings import Finding, choose_from, error, note, warning
from hpcflow.sites.modules import Catalogue, missing_modules
from hpcflow.sites.schema import NodeType, Partition, Site
from hpcflow.slurm import inventory
from hpcflow.slurm.inventory import Inventory, Node
from hpcflow.slurm.times import format_time

Findings = Iterator[Finding]


def compare(site: Site, live: Inventory, catalogue: Catalogue) -> Findings:
    known = {partition.name: partition for partition in live.partitions}
    for name, partition in site.partitions.items():
        if partition.request:  # It stands for other options, and need be no partition of Slurm's.
            continue
        if name in known:
            members = [node for node in live.nodes if name in node.partitions]
            yield from _limits(name, partition, known[name], len(members))
            for kind in partition.node_types:
                yield from _nodes(kind, site.node_types[kind], members)
        else:
            # Where the site routes jobs, only a job that names it would notice.
            speak = warning if site.routes_jobs else error
            yield speak("partitions", f"the partition {name} is not on the cluster", choose_from(name, known))
    if new := [one.name for one in open_partitions(live) if one.name not in site.partitions]:
        yield note("partitions", f"the site file lacks the partitions {', '.join(new)}", "see: hpcflow sites discover")
    used = site.model_copy(update={"modules": site.modules.model_copy(update={"available": ()})}).all_modules
    yield from missing_modules(used, catalogue)
    for found in missing_modules([name for name in site.modules.available if name not in used], catalogue):
        yield warning(found.part, found.message, found.fix)
    if site.mpi.launcher == "srun" and site.mpi.pmi not in (*live.mpi_plugins, "default"):
        yield error("mpi", f"srun has no MPI plugin {site.mpi.pmi}", choose_from(str(site.mpi.pmi), live.mpi_plugins))
    account = site.defaults.account
    if account and live.accounts and account.lower() not in live.accounts:
        yield error("account", f"{account} is not an account of yours", choose_from(account, live.accounts))


def _limits(name: str, listed: Partition, live: inventory.Partition, size: int) -> Findings:
    for key in ("max_time", "min_nodes", "max_nodes"):
        ours, theirs = getattr(listed, key), getattr(live, key)
        if ours == theirs or (key == "max_nodes" and min(ours or size, size) == min(theirs or size, size)):
            continue
        said = [
            format_time(value) if isinstance(value, timedelta) else value or "unlimited" for value in (ours, theirs)
        ]
        fix = f"set it to {said[1]}" if theirs else "remove it, unless a QOS sets that limit"
        speak = warning if theirs else note
        yield speak("partitions", f"partitions.{name}.{key} is {said[0]}, but on the cluster it is {said[1]}", fix)


def differences(listed: NodeType, nodes: list[Node]) -> dict[str, object]:
    """The values in which the nearest of those nodes differs."""

    def against(node: Node) -> dict[str, object]:
        live = {"cores": node.cores, "threads_per_core": node.threads_per_core, "gpus": sum(n for _, n in node.gpus)}
        found: dict[str, object] = {key: value for key, value in live.items() if getattr(listed, key) != value}
        if listed.gres_type and node.gpus and listed.gres_type not in dict(node.gpus):
            found["gres_type"] = node.gpus[0][0]
        if listed.memory_mib and not 0.99 < node.memory_mib / listed.memory_mib < 1.1:
            found["memory_mib"] = node.memory_mib
        return found

    return min(map(against, nodes), key=lambda found: (len(found), "gpus" in found), default={})


def _nodes(kind: str, listed: NodeType, nodes: list[Node]) -> Findings:
    for key, value in differences(listed, nodes).items():
        there = "not set" if value is None else value
        message = f"node_types.{kind}.{key} is {getattr(listed, key)}, but on the most similar nodes it is {there}"
        yield warning("nodes", message, "correct it in a file that extends this site")
