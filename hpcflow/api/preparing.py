"""Reads all that planning needs from disk, and tells the user what the checks found."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcflow import engines, environments, tasks
from hpcflow.backends.setup import check_passed_variables
from hpcflow.config import with_defaults
from hpcflow.environments import containers
from hpcflow.environments.environment import Observed
from hpcflow.findings import Finding, HpcflowError, InputError, note, warning
from hpcflow.options import Options
from hpcflow.planning.plan import Plan
from hpcflow.planning.points import Point, as_arguments
from hpcflow.planning.request import Request
from hpcflow.planning.requirements import mismatches, read_requirements
from hpcflow.planning.resolve import resolve
from hpcflow.runs import snapshot
from hpcflow.runs.snapshot import Snapshot
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.slurm import commands
from hpcflow.tasks.paths import anchored
from hpcflow.worker.format.conventions import cpu_allowed
from hpcflow.worker.format.parser import MOUNTED
from hpcflow.worker.format.programs import nvidia_smi

log = logging.getLogger("hpcflow")
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Prepared:
    plans: list[Plan]
    code: Snapshot | None
    findings: list[Finding]
    ssh: str | None


@dataclass(frozen=True)
class Pool:
    inputs: str
    function: str | None  # of a script


def prepare(
    workload: str,
    args: Sequence[object],
    given: dict[str, Any],
    starts_here: bool,
    points: list[Point] | None = None,
    pool: Pool | None = None,
    packed_for: Site | None = None,
) -> Prepared:
    """A plan, or one for each of a sweep's points. Writes nothing. `packed_for` is the inside of a container."""
    if isinstance(args, str):
        raise InputError("workload", "args is one string", 'pass a list, such as ["--epochs", "2"]')
    tasks.check_name(workload, maps=pool is not None)
    options = _anchored(with_defaults(given))
    options = options.model_copy(update={"cluster": "local", "nodes": None}) if packed_for else options
    site = packed_for or load_site(options.cluster)
    if given.get("ssh") and site.scheduler != "slurm":
        raise InputError("ssh", f"--ssh needs a Slurm cluster, and {site.title} is none", "add --cluster")
    ssh = options.ssh if site.scheduler == "slurm" else None
    code = snapshot.take(workload) if tasks.names_a_script(workload) else None
    wanted, provided = read_requirements(Path(options.requirements).expanduser()) if options.requirements else ([], [])
    own = None if ssh else environments.named(options, site, gpus=False)
    seen = own.look() if own else None
    request = Request(
        **dict(options),
        workload=workload,
        script=code.script if code else None,
        packages=tuple(map(str, wanted)),
        installed=seen["packages"] if seen else None,
        inputs=pool.inputs if pool else None,
        function=pool.function if pool else None,
    )
    settings: Sequence[Point | None] = points or [None]
    each = [_checked(request, [*map(str, args), *as_arguments(one or {})]) for one in settings]
    plans = []
    for point, arguments in zip(settings, each, strict=True):
        one = request.model_copy(update={"arguments": arguments, "settings": point})
        plans.append(resolve(_with_mounts(one) if packed_for or site.is_cloud else one, site))
    plan = plans[0]
    findings = [*plan.findings, *(code.findings if code else []), *mismatches(provided, plan.recipe.tensorflow)]
    findings += _remarks(plan, options) if not packed_for else []
    findings += _clashes(seen, plan, options) if seen and plan.gpus_per_node and site.accelerator.cuda else []
    try:
        if not packed_for:
            request.task.check_files(each[0])
    except InputError as failure:
        if site.scheduler != "slurm" or (starts_here and not ssh and commands.available()):
            raise
        findings.append(warning("data", failure.finding.message, "see that it is there on the cluster"))
    if starts_here:
        check_passed_variables(plan)
    return Prepared(plans, code, findings, ssh)


def _checked(request: Request, arguments: Sequence[str]) -> tuple[str, ...]:
    if sum(map(len, arguments)) > 64_000 or any("\0" in word for word in arguments):
        raise InputError("workload", "the arguments hold a NUL or exceed 64,000 characters", "shorten or retype them")
    return request.task.checked(arguments)


def _with_mounts(request: Request) -> Request:
    """For a place that has none of this machine's paths."""
    mounts: dict[str, str] = {}

    def mount(option: str, path: str) -> str:
        mounts[option.lstrip("-")] = anchored(path)
        return f"{MOUNTED}/{option.lstrip('-')}"

    arguments = request.task.with_paths(request.arguments, mount)
    inputs = request.inputs and mount("inputs", request.inputs)
    return request.model_copy(update={"arguments": arguments, "mounts": mounts, "inputs": inputs})


def _remarks(plan: Plan, options: Options) -> Iterator[Finding]:
    if plan.engine != engines.USUAL and plan.task.averages:
        which = f"release {plan.recipe.tensorflow} of" if plan.environment.installs else f"{plan.environment.called}'s"
        yield note("engine", f"the engine is {plan.engine} ({plan.reasons['engine']}), on {which} TensorFlow")
    unasked = plan.scheduler == "local" and not plan.gpus_per_node and options.gpus_per_node is None
    if unasked and (gpus := (nvidia_smi() or {}).get("gpus")):
        fix = f'give --cluster a file with the lines `extends = "local"` and `node_types.here.gpus = {len(gpus)}`'
        yield warning("gpu", f"this machine has a {gpus[0]['name']}, but this run will use the CPU", fix)


def _clashes(seen: Observed, plan: Plan, options: Options) -> list[Finding]:
    errors, where = plan.environment.clashes(seen, plan.node), plan.environment.called
    if errors and not (options.force or options.allow_cpu or cpu_allowed()):
        raise HpcflowError(errors[0].part, f"in {where}, {errors[0].message}", f"{errors[0].fix}, or --force")
    return [warning(found.part, f"in {where}, {found.message}") for found in errors]


def _anchored(options: Options) -> Options:
    """Paths must keep their meaning in the run folder. `~` is left for the machine that runs the job."""
    paths = {"venv": options.venv, "requirements": options.requirements}
    for name, value in {"conda": options.conda, "cluster": options.cluster}.items():
        if value and (os.sep in value or value.lower().endswith(".toml")):
            paths[name] = value
    options = options.model_copy(update={"image": options.image and containers.anchored(options.image)})
    return options.model_copy(
        update={name: os.path.abspath(path) for name, path in paths.items() if path and not path.startswith("~")}
    )


def tell(findings: Iterable[Finding]) -> None:
    for found in findings:
        log.log(logging.INFO if found.severity == "note" else logging.WARNING, "%s", found)
