"""Rules that need a site: its limits, its modules, and whether its CUDA fits its TensorFlow."""

import difflib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta

from hpcflow.compat import on_site
from hpcflow.compat.combination import Combination, as_typed
from hpcflow.compat.numbers import Number
from hpcflow.compat.rules import judge
from hpcflow.linter import Findings, LintFinding
from hpcflow.linter.batch_script import Script
from hpcflow.linter.programs import loaded_modules
from hpcflow.planning.resources import Offer, offers_of
from hpcflow.sites.schema import Site, resolves_to
from hpcflow.slurm import options
from hpcflow.slurm.times import format_time

_GPU_OPTIONS = ("gres", "gpus-per-node", "gpus", "gpus-per-task")


def limits(script: Script, site: Site) -> Findings:
    offers, where = list(offers_of(site)), site.title
    if (named := script.value("partition")) and "$" not in named:
        if unknown := [name for name in named.split(",") if name not in site.partitions]:
            message = f"{site.title} has no partition {unknown[0]}; it has {', '.join(site.partitions)}"
            yield script.about(
                script.intended["partition"],
                "site-limit",
                "error",
                message,
                _nearest(unknown[0], list(site.partitions)),
            )
        else:
            offers, where = [offer for offer in offers if offer.name in named.split(",")], f"{site.title}'s {named}"
    elif qos := script.value("qos"):  # Where it stands for no partition here, it may lift any limit of theirs.
        offers = [offer for offer in offers if offer.partition.request.get("qos") == qos] or offers
    else:
        offers = [offer for offer in offers if offer.partition.automatic]
    yield from _gpu_type(script, site, offers)
    # Each limit is held against the offers that passed those before it.
    for names, wanted, has, unit, corrected in _demands(script):
        directive = next((script.intended[name] for name in names if name in script.intended), None)
        able = [offer for offer in offers if has(offer) >= wanted]
        if directive and not able:
            most = max(map(has, offers))
            message = f"this asks for {unit(wanted)}, but {where} allows such a job {unit(most)}"
            yield script.about(directive, "site-limit", "error", message, corrected(most, directive.value or ""))
        offers = able or offers


Demand = tuple[tuple[str, ...], float, Callable[[Offer], float], Callable[[float], str], Callable[[float, str], object]]


def _demands(script: Script) -> Iterator[Demand]:
    nodes, gpus = script.count("nodes"), script.gpus_per_node
    tasks = script.count("ntasks-per-node", "tasks-per-node") or (
        math.ceil((script.count("ntasks") or 1) / nodes) if nodes else 1
    )
    per_task = script.count("cpus-per-task") or 1

    def fewer_gpus(most: float, value: str) -> str:
        factor = (nodes or 1) if "gpus" in script.intended else 1 / tasks if "gpus-per-task" in script.intended else 1
        return re.sub(r"[0-9]+$", str(int(most * factor)), value)

    def as_time(minutes: float, _: str = "") -> str:
        return "no time limit" if minutes > 10**8 else format_time(timedelta(minutes=math.ceil(minutes)))

    def longest(offer: Offer) -> float:
        return offer.partition.max_time / timedelta(minutes=1) if offer.partition.max_time else math.inf

    yield _GPU_OPTIONS, gpus, lambda offer: offer.gpus, "{:.0f} GPU(s) on a node".format, fewer_gpus
    by_task = per_task > 1 and "cpus-per-task" in script.intended
    yield (
        ("cpus-per-task",) if by_task else ("ntasks-per-node", "tasks-per-node", "ntasks"),
        tasks * per_task,
        lambda offer: (offer.cores or math.inf) * offer.node.threads_per_core,
        "{:.0f} CPUs on a node".format,
        lambda most, value: (
            max(1, int(most // tasks if by_task else most * int(value) // tasks)) if value.isdecimal() else int(most)
        ),
    )
    for name, factor in {"mem": 1, "mem-per-cpu": tasks * per_task, "mem-per-gpu": gpus or 1}.items():
        yield (
            (name,),
            (options.mebibytes(script.value(name) or "0") or 0) * factor,
            lambda offer: offer.node.memory_mib or math.inf,
            "{:.0f}M on a node".format,
            lambda most, _, factor=factor: f"{most // factor:.0f}M",  # type: ignore[misc]
        )
    yield ("nodes",), nodes or 1, lambda offer: offer.max_nodes, "{:.0f} node(s)".format, lambda most, _: int(most)
    at_most = (
        int(re.split("[-,]", script.value("nodes") or "")[-1][:9])
        if re.fullmatch(r"[0-9]+([-,][0-9]+)*", script.value("nodes") or "")
        else 1
    )
    yield (
        ("nodes",),
        -at_most,
        lambda offer: -offer.partition.min_nodes,
        lambda n: f"{-n:.0f} node(s)",
        lambda most, _: int(-most),
    )
    yield ("time",), options.minutes(script.value("time") or "1") or 1, longest, as_time, as_time


def _gpu_type(script: Script, site: Site, offers: list[Offer]) -> Findings:
    known = list(dict.fromkeys(offer.node.gres_type for offer in offers if offer.node.gres_type))
    for directive in (script.intended[name] for name in _GPU_OPTIONS if name in script.intended):
        form = r"(?:^|,)gpu:([^:,]+):[0-9]+" if directive.name == "gres" else r"^([^:,]+):[0-9]+"
        typed = re.search(form, directive.value or "")
        if typed and known and typed[1] not in known:
            message = f"{site.title}'s site file has no GPU type {typed[1]} for this job, only {', '.join(known)}"
            better = str(directive.value).replace(f"{typed[1]}:", f"{_nearest(typed[1], known)}:", 1)
            yield script.about(directive, "site-limit", "error", message, better)


def _nearest(typed: str, choices: list[str]) -> str:
    return difflib.get_close_matches(typed, choices, n=1, cutoff=0)[0]


def modules(script: Script, site: Site) -> Findings:
    if any(command.words[:2] in (["module", "use"], ["ml", "use"]) for command in script.commands):
        return
    for line, name in loaded_modules(script):
        if any(
            resolves_to(name, known) or (resolves_to(known, name) and "/" not in known) for known in site.all_modules
        ):
            continue
        family = name.partition("/")[0]
        kin = [known for known in site.all_modules if known.partition("/")[0].lower() == family.lower()]
        nearest = difflib.get_close_matches(name, kin or site.all_modules, n=1, cutoff=0 if kin else 0.7)
        message = f"{site.title}'s site file has no module {name}. On the cluster, check with: module spider {family}"
        text = script.lines[line - 1]
        yield LintFinding(
            "unknown-module", "warning", message, text.replace(name, nearest[0]) if nearest else text, line
        )


def cuda(script: Script, site: Site) -> Findings:
    loaded = loaded_modules(script)
    toolkits = [(line, name, version) for line, name in loaded if (version := on_site.version_of(name, "cuda"))]
    asked = _tensorflow(script, site, [name for _, name in loaded])
    if not (toolkits and asked):
        return
    line, name, version = toolkits[-1]
    setup = on_site.set_up(site, asked)
    own = None if _pinned(script) else setup.versions.own_build
    versions = replace(setup.versions, cuda=version, cudnn=None, own_build=own, package=asked.package, python=None)
    if _pinned(script):
        versions = replace(versions, tensorflow=asked.tensorflow)
    clashes = [found for found in judge(versions) if found.part == "cuda" and found.severity != "note"]
    if clashes:
        build = versions.build
        best = (
            on_site.best_cuda(on_site.modules_of(site, "cuda"), build)
            if build
            else next(iter(setup.stack.cuda_modules), None)
        )
        fix = script.lines[line - 1].replace(name, best if best and asked.package != "and-cuda" else "").rstrip()
        yield LintFinding("cuda-mismatch", clashes[0].severity, clashes[0].message, fix, line)


def _pinned(script: Script) -> str | None:
    words = (word for command in script.commands if "install" in command.words for word in command.words)
    return next(
        (word for word in words if re.fullmatch(r"tensorflow(-gpu|\[and-cuda\])?==\d+\.\d+[\d.*]*", word)), None
    )


def _tensorflow(script: Script, site: Site, names: list[str]) -> Combination | None:
    """The one that it installs, or else that its modules bring, unless it enters an environment of its own."""
    if pinned := _pinned(script):
        return as_typed({"tensorflow": pinned})
    if any(re.search(r"activate$|^(venv|virtualenv)$", word) for one in script.commands for word in one.words):
        return None
    if any(name == "PATH" and re.match(r"[^:]*env[^:]*/bin", value or "") for name, value in script.assignments):
        return None
    for name in reversed(names):
        inside = [
            version for version, stack in site.stacks.items() if stack.python_module == name and stack.build != "wheel"
        ]
        if release := Number(inside[0]) if inside else on_site.version_of(name, "tensorflow"):
            return Combination(release)
    return None
