"""Slurm may put a job on any node that has what it asks for. Its stack must suit them all, or it must ask for more."""

import re
from dataclasses import dataclass

from hpcflow.options import memory_mib
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Offer, Shape, named_partitions, offers_of, suits
from hpcflow.sites.schema import NodeType, Site


@dataclass(frozen=True)
class Pin:
    """What keeps a job on some kinds of node."""

    gpu_request: dict[str, str]
    sbatch: tuple[str, ...]
    in_words: str


def is_routed(request: Request, site: Site) -> bool:
    """A type of GPU that Slurm has no name for can be had only by naming its partition."""
    unnamed = request.gpu_type and not any(node.gres_type for node in site.node_types.values())
    return site.routes_jobs and not (request.partition or site.defaults.partition or unnamed)


def partitions(request: Request, site: Site, shape: Shape, chosen: Offer) -> list[str]:
    """Of several that are named, those that can take the job. Slurm may refuse it for any that cannot."""
    if "," not in (request.partition or ""):
        return [chosen.name]
    able = {
        offer.name
        for offer in offers_of(site)
        if offer.nearest(shape) == shape and suits(request, shape, offer)
        if not (request.mem and offer.node.memory_mib and offer.node.memory_mib < memory_mib(request.mem))
    }
    return [name for name in named_partitions(request.partition, site) if name in able]


def with_type(forms: dict[str, str]) -> dict[str, str]:
    """A site's ways to ask for GPUs, with a place for their type."""
    return {key: re.sub(r"(\{type\}:)?(\{(per_node|total)\})", r"{type}:\2", form) for key, form in forms.items()}


def other_offers(request: Request, site: Site, shape: Shape, first: Offer) -> list[Offer]:
    """Those that would do as well for this shape."""
    named = request.partition or site.defaults.partition
    return [
        offer
        for offer in offers_of(site)
        if (offer.name == first.name if named else offer.partition.automatic)
        if offer != first and offer.nearest(shape) == shape and suits(request, shape, offer)
        if (offer.node.memory_mib or 0) >= _memory(request, first)
    ]


def _memory(request: Request, first: Offer) -> int:
    return (first.node.memory_mib or 0) if request.mem else 0


def nodes_for(request: Request, site: Site, shape: Shape, offer: Offer) -> list[NodeType]:
    """Every kind that the job could land on."""
    anywhere = is_routed(request, site) and not offer.partition.request
    names = partitions(request, site, shape, offer)
    offers = [one for one in offers_of(site) if (one.partition.automatic if anywhere else one.name in names)]
    nodes = [one.node for one in offers if one.node.gpus >= shape.gpus_per_node]
    if offer.node.gres_type and (request.gpu_type or any("{type}" in form for form in site.gpu_request.values())):
        nodes = [node for node in nodes if node.gres_type == offer.node.gres_type]
    if re.fullmatch(r"[\w.&+-]+", constraint := _constraint(request, offer)):
        nodes = [node for node in nodes if set(constraint.split("&")) <= set(node.features)] or nodes
    return nodes


def _constraint(request: Request, offer: Offer) -> str:
    given = dict(option.partition("=")[::2] for option in request.sbatch)
    return given.get("constraint") or offer.partition.request.get("constraint", "")


def pin(request: Request, site: Site, offer: Offer, unfit: list[NodeType]) -> Pin | None:
    """None if Slurm has no way to tell the offer's nodes from the `unfit` ones."""
    node = offer.node
    if node.gres_type and all(other.gres_type != node.gres_type for other in unfit):
        return Pin(with_type(site.gpu_request), (), f"GPUs of the type {node.gres_type}")
    own = [feature for feature in node.features if all(feature not in other.features for other in unfit)]
    if own and not _constraint(request, offer):
        return Pin(site.gpu_request, (f"constraint={own[0]}",), f"nodes with the feature {own[0]}")
    return None
