"""Reads all that planning needs from disk, and tells the user what the checks found."""

import contextlib
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcflow.analysis.examining import observe
from hpcflow.backends.setup import check_passed_variables
from hpcflow.findings import Finding, InputError, note, warning
from hpcflow.planning import workloads
from hpcflow.planning.defaults import with_defaults
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Options, Request
from hpcflow.planning.requirements import mismatches, read_requirements
from hpcflow.planning.resolve import resolve
from hpcflow.planning.settings import Point, as_arguments
from hpcflow.runs import snapshot
from hpcflow.runs.snapshot import Snapshot
from hpcflow.sites.loading import load_site
from hpcflow.slurm import commands
from hpcflow.worker.probe.programs import nvidia_smi

log = logging.getLogger("hpcflow")
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Prepared:
    plans: list[Plan]
    code: Snapshot | None
    findings: list[Finding]
    ssh: str | None


def prepare(
    workload: str, args: Sequence[object], given: dict[str, Any], starts_here: bool, points: list[Point] | None = None
) -> Prepared:
    """A plan, or one for each of a sweep's points. Writes nothing."""
    if isinstance(args, str):
        raise InputError("workload", "args is one string", 'pass a list, such as ["--epochs", "2"]')
    options = _anchored(with_defaults(given))
    site = load_site(options.cluster)
    if given.get("ssh") and site.scheduler != "slurm":
        raise InputError("ssh", f"--ssh needs a Slurm cluster, and {site.title} is none", "add --cluster")
    ssh = options.ssh if site.scheduler == "slurm" else None
    code = snapshot.take(workload) if workloads.is_script(workload) else None
    wanted, provided = read_requirements(Path(options.requirements).expanduser()) if options.requirements else ([], [])
    request = Request(
        **dict(options),
        workload=workload,
        script=code.script if code else None,
        packages=tuple(map(str, wanted)),
        installed=None if ssh else _installed(options),
    )
    plans = []
    for point in [None] if points is None else points:
        arguments = workloads.checked_arguments(workload, [*map(str, args), *as_arguments(point or {})])
        plans.append(resolve(request.model_copy(update={"arguments": arguments, "settings": point}), site))
    plan = plans[0]
    findings = [*plan.findings, *(code.findings if code else []), *mismatches(provided, plan.recipe.tensorflow)]
    if plan.engine != "horovod":
        which = "your environment's" if plan.venv or plan.conda else f"release {plan.recipe.tensorflow} of"
        findings.append(note("engine", f"the engine is tf ({plan.reasons['engine']}), on {which} TensorFlow"))
    unasked = plan.scheduler == "local" and not plan.gpus_per_node and options.gpus_per_node is None
    if unasked and (gpus := (nvidia_smi() or {}).get("gpus")):
        fix = f'give --cluster a file with the lines `extends = "local"` and `node_types.here.gpus = {len(gpus)}`'
        findings.append(warning("gpu", f"this machine has a {gpus[0]['name']}, but this run will use the CPU", fix))
    try:
        workloads.check_inputs(workload, plan.arguments)
    except InputError as failure:
        if plan.scheduler == "local" or (starts_here and not ssh and commands.available()):
            raise
        findings.append(warning("data", failure.finding.message, "see that it is there on the cluster"))
    if starts_here:
        check_passed_variables(plan)
    return Prepared(plans, code, findings, ssh)


def _anchored(options: Options) -> Options:
    """Paths must keep their meaning in the run folder. `~` is left for the machine that runs the job."""
    paths = {"venv": options.venv, "requirements": options.requirements}
    for name, value in {"conda": options.conda, "cluster": options.cluster}.items():
        if value and (os.sep in value or value.lower().endswith(".toml")):
            paths[name] = value
    return options.model_copy(
        update={name: os.path.abspath(path) for name, path in paths.items() if path and not path.startswith("~")}
    )


def _installed(options: Options) -> dict[str, str] | None:
    """None where the user's environment is not on this machine, or runs only under its modules."""
    folder = options.venv or options.conda
    with contextlib.suppress(InputError):
        return dict(observe(os.path.expanduser(f"{folder}/bin/python"))["packages"]) if folder else None
    return None


def tell(findings: Iterable[Finding]) -> None:
    for found in findings:
        log.log(logging.INFO if found.severity == "note" else logging.WARNING, "%s", found)
