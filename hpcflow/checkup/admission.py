"""The first rung: whether Slurm takes the job. It costs nothing, since nothing is submitted."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from hpcflow.checkup.candidate import Candidate, Change
from hpcflow.checkup.login import Login, options
from hpcflow.checkup.search import Failure
from hpcflow.discovery import drift, hardware
from hpcflow.findings import HpcflowError
from hpcflow.slurm import commands
from hpcflow.slurm.inventory import Inventory
from hpcflow.slurm.times import format_time

_GPU_REQUESTS = (
    {"gpus-per-node": "{per_node}"},
    {"gres": "gpu:{per_node}"},
    {"gres": "gpu:{type}:{per_node}"},
    {"gpus-per-node": "{type}:{per_node}"},
    {"gpus": "{total}"},
)
_OF_NO_WEIGHT = ("job-name", "output", "open-mode", "no-requeue", "signal")


def attempt(login: Login, live: Inventory, candidate: Candidate) -> Failure | None:
    """For the job that `--nodes 2` would be, and for the trials' smaller one."""
    for plan in (candidate.planned(candidate.whole), candidate.plan):
        asked = {name: value for name, value in plan.directives.items() if name not in _OF_NO_WEIGHT}
        result = login.sbatch(asked, "--test-only", "--wrap=true")
        if result.returncode and "nodes are busy" not in result.stderr:
            if re.search("Unable to contact slurm|timed out", result.stderr):
                raise commands.ControllerError(f"Slurm's controller did not answer: {' '.join(result.stderr.split())}")
            command = shlex.join(["sbatch", "--test-only", *options(asked), "--wrap=true"])
            message = commands.refusal(result.stderr).finding.message
            fix = _own_fix(live, plan.directives.get("account")) if "account" in message.lower() else None
            return Failure(message, fix, command, result.stderr, sign=message)
    return None


def _own_fix(live: Inventory, account: str | None) -> str | None:
    others = [name for name in live.accounts or [] if name != (account or "").lower()]
    if live.accounts is None and not account:
        return "name your account with --account"
    return f"name the account to charge, with --account. Yours: {', '.join(live.accounts or [])}" if others else None


def alternatives(live: Inventory, candidate: Candidate, failure: Failure) -> Iterator[Change]:
    site = candidate.site
    if not candidate.account:
        yield from _accounts(live, site.defaults.account)
    try:
        offer = candidate.fitted[1]
    except HpcflowError:
        return
    theirs = next((one for one in live.partitions if one.name == offer.name), None)
    kind = next(name for name in offer.partition.node_types if site.node_types[name] == offer.node)
    members = [node for node in live.nodes if not theirs or offer.name in node.partitions]
    if differences := drift.differences(offer.node, [node for node in members if bool(node.gpus) == bool(offer.gpus)]):
        said = ", ".join(f"{key} is {value or 'not set'}" for key, value in differences.items())
        values = {key: False if value is None else value for key, value in differences.items()}
        for key in values if len(values) > 1 else ():  # Often only one of them matters.
            yield Change(
                key, f"on the {kind} nodes, {key} is {differences[key]}", {"node_types": {kind: {key: values[key]}}}
            )
        yield Change("nodes", f"on the {kind} nodes, {said}", {"node_types": {kind: values}})
    if theirs and theirs.max_time and theirs.max_time != offer.partition.max_time:
        longest = format_time(theirs.max_time)
        yield Change("time", f"{offer.name} allows {longest}", {"partitions": {offer.name: {"max_time": longest}}})
    yield from gpu_requests(candidate)
    for key in offer.partition.request:
        yield Change(key, f"jobs do not ask for --{key}", {"partitions": {offer.name: {"request": {key: False}}}})
    asks = not site.asks_for_memory
    words = "jobs ask for their share of the memory" if asks else "jobs do not ask for memory"
    yield Change("memory", words, {"asks_for_memory": asks})
    if not candidate.partition:
        yield from _partitions(live, candidate)


def _accounts(live: Inventory, listed: str | None) -> Iterator[Change]:
    """Which of several accounts pays is not ours to choose."""
    only = live.accounts[0] if live.accounts and len(live.accounts) == 1 else None
    if only and only != listed and hardware.is_name(only):
        yield Change("account", f"{only} is your only account", {"defaults": {"account": only}})
    elif listed and live.default_account:
        yield Change("account", f"jobs use your default account instead of {listed}", {"defaults": {"account": False}})


def gpu_requests(candidate: Candidate) -> Iterator[Change]:
    offer = candidate.fitted[1]
    for request in _GPU_REQUESTS if offer.gpus else ():
        ((option, form),) = request.items()
        if request != candidate.site.gpu_request and (offer.node.gres_type or "{type}" not in form):
            yield Change("gpu_request", f"jobs ask for GPUs with --{option}={form}", {"gpu_request": request})


def _partitions(live: Inventory, candidate: Candidate) -> Iterator[Change]:
    """Each of the cluster's that has what the job needs, in place of those that fail or are gone."""
    site, offer, found = candidate.site, candidate.fitted[1], hardware.Draft()
    hardware.describe(live, found)
    kinds, usable = found.values["node_types"], {one.name for one in live.partitions if not one.closed}
    listed = sorted(found.values["partitions"].items(), key=lambda item: not item[1].get("automatic", True))
    for name, partition in listed:
        own = [kind for kind in partition["node_types"] if bool(kinds[kind].get("gpus")) == bool(offer.gpus)]
        if not own or name not in usable or (name == offer.name and not site.routes_jobs):
            continue
        rivals = [
            other
            for other, one in site.partitions.items()
            if other != name and one.automatic
            if other == offer.name or (other not in usable and any(site.node_types[k].gpus for k in one.node_types))
        ]
        values: dict[str, Any] = {"partitions": {other: {"automatic": False} for other in rivals}}
        if name in site.partitions:
            values["partitions"] |= {} if site.partitions[name].automatic else {name: {"automatic": True}}
        else:
            like = {key: _listed_as(candidate, kinds[key]) or key for key in own}
            new = {key: value for key, value in partition.items() if key != "automatic"}
            values["partitions"][name] = new | {"node_types": list(dict.fromkeys(like.values()))}
            values["node_types"] = {key: kinds[key] for key in own if like[key] == key}
        values |= {"routes_jobs": False} if site.routes_jobs else {}
        values |= {"defaults": {"partition": name}} if site.defaults.partition else {}
        words = f"jobs go to the partition {name}" + f" instead of {offer.name}" * (name != offer.name)
        yield Change("partition", words, {key: value for key, value in values.items() if value != {}})


def _listed_as(candidate: Candidate, found: dict[str, Any]) -> str | None:
    """The site's own name for such nodes, since it may know more of them than Slurm does."""
    for name, node in candidate.site.node_types.items():
        if (node.cores, node.gpus, node.gres_type) == (found["cores"], found.get("gpus", 0), found.get("gres_type")):
            return name
    return None
