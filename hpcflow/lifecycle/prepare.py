"""Options -> Request -> Plans. Reads all that planning needs from disk, and writes nothing."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcflow import engines, environments, places, tasks
from hpcflow.config import with_defaults
from hpcflow.environments import containers
from hpcflow.environments.environment import Observed
from hpcflow.findings import Finding, HpcflowError, InputError, note, warning
from hpcflow.options import Options
from hpcflow.places.transports.here import check_passed_variables
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Request
from hpcflow.planning.requirements import mismatches, read_requirements
from hpcflow.planning.resolve import resolve
from hpcflow.runs import snapshot
from hpcflow.runs.snapshot import Snapshot
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.tasks.paths import anchored
from hpcflow.text_files import validate
from hpcflow.worker.format.conventions import cpu_allowed
from hpcflow.worker.format.parser import MOUNTED


@dataclass(frozen=True)
class Prepared:
    request: Request
    plans: list[Plan]
    code: Snapshot | None
    findings: list[Finding]


def request_for(
    workload: str | os.PathLike[str], args: Sequence[object], options: dict[str, Any], inputs: str | None = None
) -> tuple[Request, Site]:
    """What the user gave, over the defaults of their config files and variables."""
    if isinstance(args, str):
        raise InputError("workload", "args is one string", 'pass a list, such as ["--epochs", "2"]')
    tasks.check_name(os.fspath(workload), maps=inputs is not None)
    values = dict(_anchored(with_defaults(options)))
    site = load_site(values["cluster"])
    if not places.scheduler_named(site.scheduler).has_login_node:
        if options.get("ssh"):
            raise InputError("ssh", f"--ssh needs a Slurm cluster, and {site.title} is none", "add --cluster")
        values["ssh"] = None
    return Request(**values, workload=os.fspath(workload), arguments=tuple(map(str, args)), inputs=inputs), site


def resized(request: Request, sizes: dict[str, Any]) -> Request:
    validate(Options, sizes, "options")
    return request.model_copy(update=sizes)


def prepare(requests: Sequence[Request], site: Site, *, starts_here: bool, packed: bool = False) -> Prepared:
    """A plan for each request. They differ only in size and arguments. A `packed` job's site is inside a container."""
    first, scheduler = requests[0], places.scheduler_named(site.scheduler)
    code = snapshot.take(first.workload) if tasks.names_a_script(first.workload) else None
    wanted, provided = read_requirements(Path(first.requirements).expanduser()) if first.requirements else ([], [])
    own = None if first.ssh else environments.named(first, site, gpus=False)
    seen = own.look() if own else None
    read = {"script": code and code.script, "packages": tuple(map(str, wanted)), "installed": seen and seen["packages"]}
    requests = [_checked(request.model_copy(update=read)) for request in requests]
    mounts = packed or scheduler.transport.mounts
    plans = [resolve(_with_mounts(request) if mounts else request, site, scheduler) for request in requests]

    first, plan = requests[0], max(plans, key=lambda one: one.workers)
    findings = [*plan.findings, *(code.findings if code else []), *mismatches(provided, plan.recipe.tensorflow)]
    if not packed:
        findings += [*_on_the_engine(plan), *scheduler.remarks(plan)]
    if seen and plan.gpus_per_node and site.accelerator.cuda:
        findings += _clashes(seen, plan, first)
    if not packed:
        elsewhere = scheduler.has_login_node and not (starts_here and not first.ssh and scheduler.is_here())
        findings += _on_the_files(first, elsewhere)
    if starts_here:
        check_passed_variables(plan)
    return Prepared(first, plans, code, findings)


def tell(findings: Iterable[Finding]) -> None:
    for found in findings:
        logging.getLogger("hpcflow").log(logging.INFO if found.severity == "note" else logging.WARNING, "%s", found)


def _checked(request: Request) -> Request:
    arguments = request.arguments
    if sum(map(len, arguments)) > 64_000 or any("\0" in word for word in arguments):
        raise InputError("workload", "the arguments hold a NUL or exceed 64,000 characters", "shorten or retype them")
    return request.model_copy(update={"arguments": request.task.checked(arguments)})


def _with_mounts(request: Request) -> Request:
    """For a place that has none of this machine's paths."""
    mounts: dict[str, str] = {}

    def mount(option: str, path: str) -> str:
        mounts[option.lstrip("-")] = anchored(path)
        return f"{MOUNTED}/{option.lstrip('-')}"

    arguments = request.task.with_paths(request.arguments, mount)
    inputs = request.inputs and mount("inputs", request.inputs)
    return request.model_copy(update={"arguments": arguments, "mounts": mounts, "inputs": inputs})


def _on_the_files(request: Request, elsewhere: bool) -> list[Finding]:
    """What is missing here may well be where the job will run."""
    try:
        request.task.check_files(request.arguments)
    except InputError as failure:
        if not elsewhere:
            raise
        return [warning("data", failure.finding.message, "see that it is there on the cluster")]
    return []


def _on_the_engine(plan: Plan) -> Iterator[Finding]:
    if plan.engine != engines.USUAL and plan.task.averages:
        which = f"release {plan.recipe.tensorflow} of" if plan.environment.installs else f"{plan.environment.called}'s"
        yield note("engine", f"the engine is {plan.engine} ({plan.reasons['engine']}), on {which} TensorFlow")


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
