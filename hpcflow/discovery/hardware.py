"""Nodes and partitions -> the tables of a site file."""

import collections
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from hpcflow.compat import gpus
from hpcflow.sites.schema import NAME_PATTERN
from hpcflow.slurm import inventory
from hpcflow.slurm.inventory import Inventory, Node, Partition
from hpcflow.slurm.times import format_time

_SPECIAL = re.compile(r"(?i)debug|devel|test|interactive|preempt|backfill|scaveng|long|huge|largemem|bigmem|transfer")
_PROBE_WAIT_SECONDS = 600


@dataclass
class Draft:
    """A site file's values, and what is to be said beside them."""

    values: dict[str, Any] = field(default_factory=dict)
    comments: dict[tuple[str, ...], list[str]] = field(default_factory=lambda: collections.defaultdict(list))

    def say(self, comment: str, *key: str) -> None:
        self.comments[key].append(comment)


def is_name(text: str | None) -> bool:
    return bool(text and re.fullmatch(NAME_PATTERN, text, re.ASCII))


def open_partitions(live: Inventory) -> list[Partition]:
    """The default first."""
    used = {name for node in live.nodes for name in node.partitions}
    listed = (one for one in live.partitions if not one.hidden and one.name in used and is_name(one.name))
    return sorted(listed, key=lambda partition: not partition.default)


def kinds_of_node(live: Inventory) -> dict[str, list[Node]]:
    """Nodes that are alike except for a little memory."""
    visible, groups = {partition.name for partition in open_partitions(live)}, collections.defaultdict(list)
    for node in (node for node in live.nodes if visible & set(node.partitions)):
        groups[node.gpus, node.cores, node.threads_per_core, round(node.memory_mib / 4096), _on_arm(node)].append(node)
    kinds: dict[str, list[Node]] = {}
    for nodes in groups.values():
        first = nodes[0]
        cards = "-".join(f"{count}x{kind if is_name(kind) else 'gpu'}" for kind, count in first.gpus) or "cpu"
        name = f"{cards}-{first.cores}c-{round(first.memory_mib / 1024)}g{'-arm' * _on_arm(first)}"
        kinds[name + f"-{first.threads_per_core}t" * (name in kinds)] = nodes
    return kinds


def _on_arm(node: Node) -> bool:
    return node.processor == "aarch64"


def _model(name: str, node: Node) -> str:
    """The rules learn of an Arm processor from the GPU's name."""
    return f"{name} (Arm)" if _on_arm(node) and not gpus.identify(name).on_arm else name


def describe(live: Inventory, draft: Draft) -> None:
    kinds = kinds_of_node(live)
    draft.values["node_types"] = {name: _node_type(name, nodes, draft) for name, nodes in kinds.items()}
    partitions = {one.name: _partition(one, kinds, draft) for one in open_partitions(live)}
    draft.values["partitions"] = partitions
    with_gpus = {name for name, nodes in kinds.items() if nodes[0].gpus}
    for wanted in (with_gpus, set(kinds)):  # Whatever their names, some must be left to choose from.
        able = [one for one in open_partitions(live) if wanted & set(partitions[one.name]["node_types"])]
        if able and not any(partitions[one.name].get("automatic", True) for one in able):
            name = min(able, key=lambda one: one.closed is not None).name
            del partitions[name]["automatic"], draft.comments["partitions", name, "automatic"]
    mixed = any(
        len({kinds[kind][0].gpus for kind in with_gpus & set(one["node_types"])}) > 1 for one in partitions.values()
    )
    if mixed or (with_gpus and "cons_tres" not in live.settings.get("SelectType", "")):
        draft.values["gpu_request"] = {"gres": "gpu:{type}:{per_node}"}
        draft.say(
            "the request names the GPU type, so that a job gets the GPU that its stack was checked for", "gpu_request"
        )
    else:
        draft.values["gpu_request"] = {"gpus-per-node": "{per_node}"}
    if stingy := next(filter(None, (_too_little_memory(live, one) for one in open_partitions(live))), None):
        draft.values["asks_for_memory"] = True
        draft.say(stingy, "asks_for_memory")


def _too_little_memory(live: Inventory, partition: Partition) -> str | None:
    """Less than a gigabyte for each core of a whole node."""
    per, mib = partition.memory or inventory.default_memory(live.settings) or ("", 0)
    nodes = [node for node in live.nodes if partition.name in node.partitions]
    wanted = 1024 if per == "CPU" else max(min(1024 * node.cores, node.memory_mib // 2) for node in nodes)
    where = f" in {partition.name}" if partition.memory else ""
    return (
        f"the default{where} is only {mib}M for each {'core' if per == 'CPU' else 'node'}" if 0 < mib < wanted else None
    )


def _node_type(name: str, nodes: list[Node], draft: Draft) -> dict[str, Any]:
    first = nodes[0]
    features = [one for one in first.features if is_name(one) and all(one in node.features for node in nodes)]
    values: dict[str, Any] = {"count": len(nodes), "cores": first.cores, "memory_mib": min(n.memory_mib for n in nodes)}
    values |= {"threads_per_core": first.threads_per_core} if first.threads_per_core > 1 else {}
    values |= {"features": features} if features else {}
    if not first.gpus:
        return values
    values["gpus"] = sum(count for _, count in first.gpus)
    if len(first.gpus) > 1:
        draft.say("unknown: gpu_model and driver. These nodes mix several kinds of GPU.", "node_types", name)
        return values
    kind = first.gpus[0][0]
    values |= {"gres_type": kind} if is_name(kind) else {}
    if model := next((text for text in filter(None, [kind, *features]) if gpus.identify(text).capability), None):
        values["gpu_model"] = _model(model, first)
        draft.say("guessed from Slurm's name for the GPU", "node_types", name, "gpu_model")
    draft.say(f"unknown: {'' if model else 'gpu_model and '}driver. --probe finds out.", "node_types", name)
    return values


def _partition(live: Partition, kinds: dict[str, list[Node]], draft: Draft) -> dict[str, Any]:
    members = {name: sum(live.name in node.partitions for node in nodes) for name, nodes in kinds.items()}
    values: dict[str, Any] = {"node_types": [name for name, count in members.items() if count]}
    in_part = any(0 < count < len(kinds[name]) for name, count in members.items())
    most = min(filter(None, [live.max_nodes, sum(members.values()) * in_part]), default=None)
    values |= {"min_nodes": live.min_nodes} if live.min_nodes > 1 else {}
    values |= {"max_nodes": max(most, live.min_nodes)} if most else {}
    values |= {"max_time": format_time(live.max_time)} if live.max_time else {}
    if reason := live.closed or (_SPECIAL.search(live.name) and "its name suggests a special purpose"):
        values["automatic"] = False
        draft.say(f"used only if you name it, because {reason}", "partitions", live.name, "automatic")
    return values


def probe(live: Inventory, draft: Draft, account: str | None) -> None:
    """One short job for each kind of GPU node, all at once."""
    kinds = {name: nodes for name, nodes in kinds_of_node(live).items() if len(nodes[0].gpus) == 1}

    def ask(nodes: list[Node]) -> tuple[str, str] | str:
        able = [one for one in open_partitions(live) if any(one.name in node.partitions for node in nodes)]
        partition = min(able, key=lambda one: (one.closed is not None, one.min_nodes, "debug" not in one.name))
        others = [n.name for n in live.nodes if n.gpus and partition.name in n.partitions and n not in nodes]
        options = ["--gres=gpu:1", *[f"--exclude={','.join(others)}"] * bool(others)]
        return inventory.ask_gpus(partition, options + [f"--account={account}"] * bool(account), _PROBE_WAIT_SECONDS)

    with ThreadPoolExecutor(8) as pool:
        answers = dict(zip(kinds, pool.map(ask, kinds.values()), strict=True))
    for name, answer in answers.items():
        card = not isinstance(answer, str) and re.search(r"(?m)^([ -~]+), (\d+(?:\.\d+)+)$", answer[1])
        said = draft.comments["node_types", name]
        if card:
            draft.values["node_types"][name] |= {"gpu_model": _model(card[1], kinds[name][0]), "driver": card[2]}
            draft.comments.pop(("node_types", name, "gpu_model"), None)
            said[:] = [f"gpu_model and driver are what nvidia-smi said on {answer[0]}"]
        else:
            why = answer if isinstance(answer, str) else f"nvidia-smi named no GPU on {answer[0]}"
            said[:] = [said[0].replace("--probe finds out.", f"The probe failed: {why}")]
