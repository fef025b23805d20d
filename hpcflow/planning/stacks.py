"""Chooses a TensorFlow, its modules and the engine, by the rules of check-cuda."""

import re

from hpcflow.compat import numbers, on_site, tables
from hpcflow.compat.combination import Combination
from hpcflow.compat.numbers import Number
from hpcflow.compat.on_site import Setup
from hpcflow.compat.rules import verdict
from hpcflow.findings import Finding, HpcflowError, InputError, warning
from hpcflow.planning.request import Request
from hpcflow.sites.schema import NodeType, Site, Stack

FIRST_WITH_STRATEGY = Number("2.4")  # Before it, MultiWorkerMirroredStrategy was experimental.
_PACKAGES = ("tensorflow", "tensorflow-gpu", "tensorflow-cpu")


def choose_stack(request: Request, site: Site, gpu_node: NodeType | None) -> tuple[Setup, list[Finding]]:
    """Refuses a clash, unless forced. `gpu_node` is None for a job without GPUs."""
    if request.image:  # No module of the site's reaches into it.
        return _in_image(request, site), []
    cuda = numbers.parse("cuda", request.cuda) if request.cuda else None
    setup = on_site.set_up(site, Combination(_release(request, site, gpu_node), cuda=cuda))
    nodes = [gpu_node] if gpu_node else []
    findings = _relevant(setup, request, gpu_node)
    errors = [found for found in findings if found.severity == "error"]
    if errors and not request.force:
        working = on_site.alternative(site, setup, nodes, listed_only=True)
        fix = on_site.fix_in_words(site, setup, working)
        if working:
            own = on_site.set_up(site, Combination(Number(working.tensorflow))).stack == working.stack
            flags = f"--tensorflow {working.tensorflow}"
            if cuda or not own:
                flags += f" --cuda {working.versions.cuda}" if working.versions.cuda else " and no --cuda"
            fix = f"use {flags}, which stands for: {working.commands}"
        raise HpcflowError(errors[0].part, "; ".join(found.message for found in errors), f"{fix}\n       or --force")
    forced = [warning(found.part, f"{found.message} (going on, as forced)") for found in errors]
    return setup, forced + [
        Finding(f.part, f.severity, f.message, f.fix, code=f.code) for f in findings if f not in errors
    ]


def image_of(request: Request, site: Site) -> str | None:
    """The user's, or else that of the site's stack, if its stacks are images."""
    images = {name: stack.image for name, stack in site.stacks.items() if stack.image}
    if request.image or not images or request.venv or request.conda:
        return request.image
    typed = request.tensorflow or site.defaults.tensorflow
    listed = on_site.listed_release(site, Number(typed) if typed.isdecimal() else numbers.parse("tensorflow", typed))
    if listed is None and len(images) == len(site.stacks):
        message = f"{site.title} has no image with TensorFlow {typed}; it has {', '.join(images)}"
        raise InputError("tensorflow", message, f"use --tensorflow {site.defaults.tensorflow}, or --image")
    return images.get(listed or "")


def _in_image(request: Request, site: Site) -> Setup:
    """Its TensorFlow is as it was seen or stated, or else taken for one that every engine runs on."""
    installed = request.installed or {}
    listed = next((name for name, stack in site.stacks.items() if stack.image == request.image), None)
    typed = listed or next((installed[name] for name in _PACKAGES if name in installed), request.tensorflow)
    release = numbers.parse("tensorflow", typed or "2.15")
    return Setup(
        str(release),
        site.stacks[listed] if listed else Stack(build="image", python="3.11", image=request.image),
        Combination(release),
    )


def _relevant(setup: Setup, request: Request, gpu_node: NodeType | None) -> list[Finding]:
    # A wheel for the CPU needs only its Python, but a site's own build may not even import without its CUDA.
    matter = {"cuda", "cudnn", "driver", "gpu"} if gpu_node or setup.stack.build != "wheel" else set()
    if not request.brings_environment:
        matter.add("python")
    return [found for found in setup.findings([gpu_node] if gpu_node else []) if found.part in matter]


def _release(request: Request, site: Site, gpu_node: NodeType | None) -> Number:
    installed = request.installed or {}
    typed = request.tensorflow or next((installed[name] for name in _PACKAGES if name in installed), None)
    default = Number(site.defaults.tensorflow)
    if typed is None:
        by_strategy = request.task.uses == "tf"
        if request.engine != "tf" and not (by_strategy and default < FIRST_WITH_STRATEGY):
            return default
        setups = (on_site.set_up(site, Combination(release)) for release in reversed(tables.builds()))
        return next((Number(s.tensorflow) for s in setups if verdict(_relevant(s, request, gpu_node))), default)
    # `1.9` names the site's 1.9.0, and `2` its newest 2.x.
    wanted = Number(typed) if re.fullmatch("[0-9]", typed) else numbers.parse("tensorflow", typed)
    if listed := on_site.listed_release(site, wanted):
        return Number(listed)
    if len(wanted) > 1 and (wanted.minor in tables.builds() or request.force or not request.tensorflow):
        return wanted
    known = sorted(map(Number, site.stacks))
    nearest = min(known, key=lambda release: tables.releases_apart(wanted, release))
    message = f"{site.title} has no TensorFlow {typed}, nor do hpcflow's tables; it has {', '.join(map(str, known))}"
    raise InputError("tensorflow", message, f"use --tensorflow {nearest}, or --force")


def choose_engine(request: Request, tensorflow: Number, only: str | None = None) -> tuple[str, str]:
    """The engine, and the reason for it. `only` is the one that the site's image has."""
    row, uses = tables.horovod_row(tensorflow), request.task.uses
    if only == "tf" and "horovod" in (request.engine, uses):
        raise InputError("horovod", "the site's image has no Horovod", "name one that has, with --image")
    if only:
        engine, reason = only, "the site's image has no other"
    elif request.engine:
        engine, reason = request.engine, "asked for"
    elif uses and request.task.averages:
        engine, reason = ("tf", "the script uses tf.distribute") if uses == "tf" else ("horovod", "the script uses MPI")
    elif not row["oldest"]:
        engine, reason = "tf", f"Horovod cannot train on TensorFlow {tensorflow}: {row['remark']}"
    elif request.installed is not None and "horovod" not in request.installed:
        engine, reason = "tf", "your environment has no Horovod"
    else:
        engine, reason = "horovod", "Horovod supports this TensorFlow"
    if engine == "horovod" and not row["oldest"] and not request.brings_environment:
        message = f"Horovod cannot train on TensorFlow {tensorflow}: {row['remark']}"
        raise HpcflowError("horovod", message, "use --tensorflow 2.15.1" + ("" if uses else ", or --engine tf"))
    if engine == "tf" and uses == "horovod":
        raise InputError("horovod", f"{request.workload} uses Horovod, which --engine tf lacks", "leave out --engine")
    if engine == "tf" and request.task.averages and request.task.joins and tensorflow < FIRST_WITH_STRATEGY:
        message = f"the tf engine needs TensorFlow {FIRST_WITH_STRATEGY} or newer, not {tensorflow} ({reason})"
        raise InputError("horovod", message, "use --engine horovod, or a newer --tensorflow")
    return engine, reason
