"""Fits a request to a site's nodes and partitions, or refuses it with the nearest that fits."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol

from hpcflow.findings import InputError, choose_from
from hpcflow.options import MOST_PER_NODE, memory_mib
from hpcflow.planning.request import Request
from hpcflow.sites.schema import NodeType, Partition, Site
from hpcflow.slurm.times import format_time, parse_time

_UNLIMITED = 10**9


class Limits(Protocol):
    """What a job's size depends on, of its scheduler."""

    ignores: tuple[str, ...]  # options
    most_gpus_unasked: int = MOST_PER_NODE


@dataclass(frozen=True)
class Shape:
    """Named after the flags that set it."""

    nodes: int
    gpus_per_node: int
    workers_per_node: int
    time: timedelta


@dataclass(frozen=True)
class Offer:
    """One kind of node in one partition."""

    name: str
    partition: Partition
    node: NodeType
    max_nodes: int

    @property
    def gpus(self) -> int:
        """The most that a job can have of a node's."""
        return self.node.gpus if self.partition.max_gpus is None else min(self.node.gpus, self.partition.max_gpus)

    @property
    def cores(self) -> int | None:
        return self.node.cores and min(self.node.cores, self.partition.max_cores or _UNLIMITED)

    @property
    def cpus(self) -> int:
        """As Slurm counts them. Off a cluster they are not known."""
        return self.cores * self.node.threads_per_core if self.cores else _UNLIMITED

    def share(self, shape: Shape) -> int:
        """Each worker's, in Slurm's CPUs. A GPU comes with its share of the node; workers without GPUs split it all."""
        cores = self.cores or 1
        if shape.gpus_per_node:
            cores = min(cores, (self.node.cores or 1) * shape.gpus_per_node // self.node.gpus)
        return max(1, cores // shape.workers_per_node) * self.node.threads_per_core

    def nearest(self, shape: Shape) -> Shape:
        """What this offer can do of `shape`, keeping the number of workers where more nodes allow it."""
        gpus = max(min(shape.gpus_per_node, self.gpus), self.partition.min_gpus)
        workers = min(shape.workers_per_node, gpus or self.cores or shape.workers_per_node)
        if shape.workers_per_node == shape.gpus_per_node < gpus:
            workers = gpus
        nodes = max(
            math.ceil(shape.nodes * shape.workers_per_node / min(workers, shape.workers_per_node)),
            self.partition.min_nodes,
        )
        if nodes > self.max_nodes:
            nodes = self.max_nodes
            if not self.node.cores:  # Off a cluster, the workers can all share the one machine.
                workers = gpus or min(shape.nodes * shape.workers_per_node, MOST_PER_NODE)
        return Shape(nodes, gpus, workers, min(shape.time, self.partition.max_time or shape.time))


def fit(request: Request, site: Site, scheduler: Limits) -> tuple[Shape, Offer]:
    named = [] if "partition" in scheduler.ignores else named_partitions(request.partition, site)
    where = f"{site.title}'s partition {','.join(named)}" if named else site.title
    everything = list(offers_of(site))
    offers = [offer for offer in everything if (offer.name in named if named else offer.partition.automatic)]
    if request.gpu_type and request.gpus_per_node:
        offers = _of_type(request.gpu_type, offers, everything, where)
    shape = _shape(request, site, offers, scheduler)
    if request.mem and "mem" not in scheduler.ignores:
        offers, everything = _with_memory(request.mem, shape, offers, site.title), _roomy(request.mem, everything)
    if request.cpus_per_task:
        offers = _with_cpus(request.cpus_per_task, shape, offers, where)
    # A job without GPUs should not take a GPU node from somebody else.
    fitting = [
        offer for offer in sorted(offers, key=lambda offer: offer.node.gpus > 0) if offer.nearest(shape) == shape
    ]
    if not fitting:
        others = [offer for offer in everything if suits(request, shape, offer)]
        raise InputError("limits", _complaint(shape, offers, where, request), _way_out(shape, offers, others))
    # What is asked of several partitions must fit the smallest.
    first_of_each = {offer.name: offer for offer in reversed(fitting)}.values() if len(named) > 1 else fitting[:1]
    return shape, min(first_of_each, key=lambda offer: offer.share(shape))


def suits(request: Request, shape: Shape, offer: Offer) -> bool:
    """Whether it has the type of GPU and the CPUs that were asked for."""
    typed = not (request.gpu_type and shape.gpus_per_node) or is_of_type(offer.node, request.gpu_type)
    return typed and (request.cpus_per_task or 0) * shape.workers_per_node <= offer.cpus


def is_of_type(node: NodeType, name: str) -> bool:
    """Where Slurm has a name for its GPUs, that is the type. Otherwise it is a word of their model's name."""
    if node.gres_type:
        return node.gres_type.lower() == name.lower()
    return bool(node.gpus) and name.lower() in re.split(r"[\s_-]+", (node.gpu_model or "").lower())


def _of_type(name: str, offers: list[Offer], everything: list[Offer], where: str) -> list[Offer]:
    if found := [offer for offer in offers if is_of_type(offer.node, name)]:
        return found
    types = dict.fromkeys(offer.node.gres_type or offer.node.gpu_model or "" for offer in offers if offer.node.gpus)
    elsewhere = [offer.name for offer in everything if is_of_type(offer.node, name)]
    fix = f"use --partition {shlex.quote(elsewhere[0])}" if elsewhere else choose_from(name, filter(None, types))
    raise InputError("limits", f"{where} has no GPUs of the type {name}", fix)


def _with_cpus(cpus: int, shape: Shape, offers: list[Offer], where: str) -> list[Offer]:
    able = [offer for offer in offers if offer.gpus >= shape.gpus_per_node] or offers
    most = max(offer.cpus for offer in able)
    if cpus * shape.workers_per_node > most:
        each = f", for each of {shape.workers_per_node} workers" if shape.workers_per_node > 1 else ""
        message = f"{where} has {most} CPUs on such a node, but --cpus-per-task is {cpus}{each}"
        raise InputError("limits", message, f"use --cpus-per-task {max(1, most // shape.workers_per_node)}")
    return [offer for offer in offers if cpus * shape.workers_per_node <= offer.cpus]


def _is_shared(offer: Offer) -> bool:
    return offer.gpus < offer.node.gpus


def _roomy(size: str, offers: list[Offer]) -> list[Offer]:
    return [offer for offer in offers if (offer.node.memory_mib or math.inf) >= memory_mib(size)]


def _with_memory(size: str, shape: Shape, offers: list[Offer], site_title: str) -> list[Offer]:
    able = [offer for offer in offers if offer.gpus >= shape.gpus_per_node] or offers
    if not _roomy(size, able):
        most = max(offer.node.memory_mib or 0 for offer in able)
        raise InputError(
            "limits", f"{site_title} has {most}M on such a node, but --mem is {size}", f"use --mem {most}M"
        )
    return _roomy(size, offers)


def probe_options(site: Site, scheduler: Limits, partition: str | None) -> dict[str, Any]:
    """The smallest job that tries every GPU of a node and has two workers for an allreduce."""
    named = [] if "partition" in scheduler.ignores else named_partitions(partition, site)
    offers = [o for o in offers_of(site) if o.node.gpus and (o.name in named if named else o.partition.automatic)]
    if not offers:
        where = f"{site.title}'s partition {','.join(named)}" if named else site.title
        raise InputError("limits", f"{where} has no GPUs to probe", "name a --cluster, and any --partition, with GPUs")
    gpus = offers[0].gpus
    sizes = [offer.nearest(Shape(1 if gpus > 1 else 2, gpus, gpus, timedelta(minutes=10))) for offer in offers]
    shape = next((size for size in sizes if size.nodes * size.gpus_per_node > 1), sizes[0])
    time = {"time": format_time(shape.time)} if "time" not in scheduler.ignores else {}
    return {"job_name": "probe", "nodes": shape.nodes, "gpus_per_node": gpus, "workers_per_node": gpus, **time}


def pool_options(site: Site, workers: int | None, options: dict[str, Any]) -> dict[str, Any]:
    """The fewest nodes that share `workers` evenly. A pool uses no GPU unless it is asked to."""
    gpus, nodes = int(str(options.get("gpus_per_node") or 0).rpartition(":")[2]), options.get("nodes")
    if workers is None:
        return {"gpus_per_node": gpus, "workers_per_node": gpus or 1}
    most = gpus or max(offer.cores or MOST_PER_NODE for offer in offers_of(site) if offer.partition.automatic)
    most = 1 if site.cloud.pools else most
    if not 1 <= workers <= 100_000:
        raise InputError("limits", f"--workers is {workers}", "give a number from 1 to 100,000")
    nodes = nodes or next(count for count in range(math.ceil(workers / most), workers + 1) if workers % count == 0)
    if workers % nodes or (gpus and workers != nodes * gpus):
        each = f" of {gpus} GPUs" if gpus else ""
        raise InputError(
            "limits", f"{workers} workers cannot be divided evenly over {nodes} nodes{each}", "change --workers"
        )
    return {"gpus_per_node": gpus, "nodes": nodes, "workers_per_node": workers // nodes}


def offers_of(site: Site) -> Iterator[Offer]:
    for name, partition in (site.partitions or {"": Partition(node_types=tuple(site.node_types))}).items():
        nodes = [site.node_types[kind] for kind in partition.node_types]
        for node in nodes:
            # A job may span every kind of node in the partition that is at least as well equipped.
            alike = [other for other in nodes if other.gpus >= node.gpus and (other.cores or 0) >= (node.cores or 0)]
            existing = sum(other.count or _UNLIMITED for other in alike)
            yield Offer(name, partition, node, min(existing, partition.max_nodes or _UNLIMITED))


def named_partitions(asked: str | None, site: Site) -> list[str]:
    names = list(dict.fromkeys(re.findall(r"[^,\s]+", asked or site.defaults.partition or "")))
    for name in names:
        if name not in site.partitions:
            raise InputError("limits", f"{site.title} has no partition {name!r}", choose_from(name, site.partitions))
        if len(names) > 1 and site.partitions[name].request:
            message = f"at {site.title}, {name} is not a real Slurm partition, so it cannot be in a list of partitions"
            raise InputError("limits", message, "give only one partition")
    return names


def _shape(request: Request, site: Site, offers: list[Offer], scheduler: Limits) -> Shape:
    gpus, workers = request.gpus_per_node, request.workers_per_node
    if gpus and not workers and request.task.drives_all_gpus:
        workers = 1
    if gpus is None:
        usual = next((offer.gpus for offer in sorted(offers, key=_is_shared) if offer.gpus), 0)
        usual = min(usual, scheduler.most_gpus_unasked)
        single = request.task.alone or request.task.drives_all_gpus
        gpus = (workers or (1 if single else usual)) if usual else 0
        if not workers:
            gpus = max(gpus, min((offer.partition.min_gpus for offer in offers if offer.gpus), default=0))
            workers = 1 if single else None
    # One process of a user's may drive all of its node's GPUs, as MirroredStrategy does.
    if gpus and workers and gpus != workers and not (request.task.users_code and workers == 1):
        raise InputError(
            "limits",
            f"each worker takes one GPU, but --workers-per-node is {workers} and --gpus-per-node is {gpus}",
            "leave out one of the two",
        )
    limit = parse_time(request.time) if request.time else site.defaults.time
    if not request.time:
        limit = min(limit, max(offer.partition.max_time or limit for offer in offers))
    return Shape(request.nodes or 1, gpus, workers or gpus or 1, limit)


def _complaint(shape: Shape, offers: list[Offer], where: str, request: Request) -> str:
    most = max(offer.gpus for offer in offers)
    if shape.gpus_per_node > most:
        has = {0: "no GPUs", 1: "1 GPU per node"}.get(most, f"at most {most} GPUs per node")
        flag = "--gpus-per-node" if request.gpus_per_node else "each worker needs one GPU and --workers-per-node"
        return f"{where} has {has}, but {flag} is {shape.gpus_per_node}"
    offers = [offer for offer in offers if offer.gpus >= shape.gpus_per_node]
    least = min(offer.partition.min_gpus for offer in offers)
    if shape.gpus_per_node < least:
        return f"{where} gives only whole nodes of {least} GPUs, but --gpus-per-node is {shape.gpus_per_node}"
    offers = [offer for offer in offers if offer.partition.min_gpus <= shape.gpus_per_node]
    most = max(offer.cores or shape.workers_per_node for offer in offers)
    if shape.workers_per_node > most:
        return f"{where} has {most} cores per node, but --workers-per-node is {shape.workers_per_node}"
    offers = [offer for offer in offers if (offer.cores or most) >= shape.workers_per_node]
    sized = [offer for offer in offers if offer.nearest(shape).nodes == shape.nodes]
    if not sized:
        closest = min((offer.nearest(shape).nodes for offer in offers), key=lambda nodes: abs(nodes - shape.nodes))
        bound = "at most" if closest < shape.nodes else "at least"
        return f"{where} gives such a job {bound} {closest} node{'s' * (closest > 1)}, but --nodes is {shape.nodes}"
    longest = format_time(max(offer.nearest(shape).time for offer in sized))
    return f"{where} gives such a job at most {longest}, but --time is {format_time(shape.time)}"


def _way_out(shape: Shape, offers: list[Offer], everything: list[Offer]) -> str:
    def distance(offer: Offer) -> tuple[bool, float]:
        near = offer.nearest(shape)
        workers = abs(math.log(near.nodes * near.workers_per_node / (shape.nodes * shape.workers_per_node)))
        lost_gpus = bool(shape.gpus_per_node) != bool(near.gpus_per_node)
        return lost_gpus, workers + math.log(shape.time / near.time) + 0.01 * (near.nodes != shape.nodes)

    near = min(offers, key=distance).nearest(shape)
    changes = {name: value for name, value in vars(near).items() if value != getattr(shape, name)}
    flags = [
        f"--{name.replace('_', '-')} {format_time(value) if isinstance(value, timedelta) else value}"
        for name, value in changes.items()
    ]
    ways = [" ".join(flags)]
    ways += [f"--partition {shlex.quote(other.name)}" for other in everything if other.nearest(shape) == shape][:1]
    return "use " + ", or ".join(ways)
