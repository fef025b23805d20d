"""Chooses a TensorFlow and its modules, by the rules of check-cuda."""

import re

from hpcflow.compat import numbers, on_site, tables
from hpcflow.compat.combination import Combination
from hpcflow.compat.numbers import Number
from hpcflow.compat.on_site import Setup
from hpcflow.findings import Finding, HpcflowError, InputError, warning
from hpcflow.planning.request import Request
from hpcflow.sites.schema import NodeType, Site


def choose_stack(request: Request, site: Site, gpu_node: NodeType | None) -> tuple[Setup, list[Finding]]:
    """Refuses a clash, unless forced. `gpu_node` is None for a job without GPUs."""
    cuda = numbers.parse("cuda", request.cuda) if request.cuda else None
    setup = on_site.set_up(site, Combination(Number(_release(request.tensorflow, site)), cuda=cuda))
    nodes = [gpu_node] if gpu_node else []
    # A wheel for the CPU needs only its Python, but a site's own build may not even import without its CUDA.
    matter = (
        ("python",) if not gpu_node and setup.stack.build == "wheel" else ("python", "cuda", "cudnn", "driver", "gpu")
    )
    findings = [found for found in setup.findings(nodes) if found.part in matter]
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
    return setup, forced + [Finding(f.part, f.severity, f.message, f.fix) for f in findings if f not in errors]


def _release(typed: str | None, site: Site) -> str:
    """`1.9` names 1.9.0, and `2` the newest 2.x."""
    if typed is None:
        return site.defaults.tensorflow
    wanted = Number(typed) if re.fullmatch("[0-9]", typed) else numbers.parse("tensorflow", typed)
    if listed := on_site.listed_release(site, wanted):
        return listed
    known = sorted(map(Number, site.stacks))
    nearest = min(known, key=lambda release: tables.releases_apart(wanted, release))
    message = f"{site.title} has no TensorFlow {typed}; it has {', '.join(map(str, known))}"
    raise InputError("tensorflow", message, f"use --tensorflow {nearest}")
