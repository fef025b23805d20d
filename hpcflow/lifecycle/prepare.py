"""Options -> Request -> Plans. Reads all that planning needs from disk, and writes nothing."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcflow import engines, environments, places, tasks
from hpcflow.config import with_defaults
from hpcflow.environments import containers
from hpcflow.environments.environment import Observed
from hpcflow.findings import Finding, HpcflowError, InputError, note, shell_path, warning
from hpcflow.options import Options
from hpcflow.places.transports.here import check_passed_variables
from hpcflow.planning import pins
from hpcflow.planning.plan import Plan
from hpcflow.planning.points import with_point
from hpcflow.planning.request import Pin, Request
from hpcflow.planning.resolve import resolve
from hpcflow.planning.stacks import TENSORFLOW_PACKAGES
from hpcflow.projects import root, snapshot
from hpcflow.projects.snapshot import Snapshot
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.tasks.paths import anchored
from hpcflow.tasks.script import Source
from hpcflow.text_files import validate
from hpcflow.worker.format.conventions import cpu_allowed
from hpcflow.worker.format.parser import MOUNTED


@dataclass(frozen=True)
class Prepared:
    request: Request
    plans: list[Plan]
    code: Snapshot | None
    findings: list[Finding]
    local_packages: dict[str, Path]  # the files that the requirements name, by their places in the run folder


@dataclass(frozen=True)
class _Packages:
    fields: dict[str, Any] = field(default_factory=dict)  # of the Request
    local: dict[str, Path] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def request_for(
    workload: str | os.PathLike[str], args: Sequence[object], options: dict[str, Any], inputs: str | None = None
) -> tuple[Request, Site]:
    """What the user gave, over the defaults of their config files and variables."""
    if isinstance(args, str):
        raise InputError("workload", "args is one string", 'pass a list, such as ["--epochs", "2"]')
    tasks.check_name(os.fspath(workload), maps=inputs is not None)
    values = dict(_anchored(with_defaults(options)))
    site = site_here(values["cluster"])
    if not places.scheduler_named(site.scheduler).has_login_node:
        if options.get("ssh"):
            raise InputError("ssh", f"--ssh needs a Slurm cluster, and {site.title} is none", "add --cluster")
        values["ssh"] = None
    return Request(**values, workload=os.fspath(workload), arguments=tuple(map(str, args)), inputs=inputs), site


def site_here(cluster: str | None) -> Site:
    site = load_site(cluster)
    return places.scheduler_named(site.scheduler).completed(site)


def resized(request: Request, sizes: dict[str, Any]) -> Request:
    validate(Options, sizes, "options")
    return request.model_copy(update=sizes)


def prepare(
    requests: Sequence[Request], site: Site, *, starts_here: bool, packed: bool = False, sweeps: bool = False
) -> Prepared:
    """A plan for each request. They differ only in size and arguments. A `packed` job's site is inside a container.

    If it `sweeps`, each request's settings are yet to become arguments, in the way that its code takes them.
    """
    first, scheduler = requests[0], places.scheduler_named(site.scheduler)
    mounts, code = packed or scheduler.transport.mounts, None
    if tasks.start_of(first.workload)[0] and not first.script:
        words = list(
            dict.fromkeys(
                word for request in requests for word in (*request.arguments, *(request.settings or {}).values())
            )
        )
        code = snapshot.take(first.workload, words, first, travels=bool(mounts or first.ssh))
    own = None if first.ssh else environments.named(first, site, gpus=False)
    seen = own.look() if own else None
    packages = _packages(first, site, code, seen)
    read = {"script": code.script if code else first.script, "installed": seen and seen["packages"], **packages.fields}
    if sweeps:
        requests = [_with_settings(request, bool(code and code.script.takes_assignments)) for request in requests]
    requests = [_checked(request.model_copy(update=read)) for request in requests]
    plans, on_gpus = _plans([_with_mounts(request) if mounts else request for request in requests], site)
    if python := _python_of_the_pins(requests[0], site, plans[0]):
        requests = [request.model_copy(update={"python": python}) for request in requests]
        plans, on_gpus = _plans([_with_mounts(request) if mounts else request for request in requests], site)

    first, plan = requests[0], max(plans, key=lambda one: one.workers)
    findings = [*plan.findings, *on_gpus, *(code.findings if code else []), *packages.findings]
    if not packed:
        findings += [*_on_the_engine(plan), *scheduler.remarks(plan)]
    if (
        plan.script
        and plan.task.alone
        and plan.engine == engines.USUAL
        and not first.engine
        and plan.environment.installs
    ):
        why = (
            f"it imports {', '.join(plan.script.unseen[:3])}" if plan.script.unseen else "the project shows signs of it"
        )
        message = f"{plan.task.name} gets Horovod and MPI in case it needs them, since {why}"
        findings.append(note("engine", message, "if it needs neither, --engine none is quicker to set up"))
    if first.tensorflow_pin and plan.reasons["tensorflow"].endswith(first.tensorflow_pin.place):
        with_python = f", on Python {first.python}, for which its other pins have wheels" if first.python else ""
        findings.append(
            note(
                "tensorflow",
                f"the job gets TensorFlow {plan.recipe.tensorflow}, as {plan.reasons['tensorflow']}{with_python}",
            )
        )
    if seen and plan.gpus_per_node and site.accelerator.cuda:
        findings += _clashes(seen, plan, first)
    if not packed:
        elsewhere = scheduler.has_login_node and not (starts_here and not first.ssh and scheduler.is_here())
        findings += _on_the_files(first, elsewhere)
    if starts_here:
        check_passed_variables(plan)
    return Prepared(first, plans, code, findings, packages.local)


def prepare_environment(options: dict[str, Any], starts_here: bool) -> Prepared:
    """For a plain shell, with no project."""
    request, site = request_for("--exec bash", (), options)
    shell = Source(entry="bash", kind="program", in_project=False, distributes_with=None, drives_all_gpus=True)
    return prepare(
        [request.model_copy(update={"script": shell, "job_name": request.job_name or "shell"})],
        site,
        starts_here=starts_here,
    )


def _plans(requests: list[Request], site: Site) -> tuple[list[Plan], list[Finding]]:
    """A workstation's GPU that nobody asked for must not stop a job that can run without it."""
    scheduler, first = places.scheduler_named(site.scheduler), requests[0]
    try:
        plans = [resolve(request, site, scheduler) for request in requests]
    except HpcflowError as failure:
        if first.gpus_per_node is not None or site == load_site(first.cluster) or not scheduler.is_here():
            raise
        plans = [resolve(request.model_copy(update={"gpus_per_node": 0}), site, scheduler) for request in requests]
        message = f"this run will use the CPU and not this machine's GPU, since {failure.finding.message}"
        return plans, [warning("gpu", message, failure.finding.fix)]
    if len({plan.engine for plan in plans}) > 1:  # The sizes of a study are compared, and share one environment.
        plans = [resolve(request.model_copy(update={"requires_mpi": True}), site, scheduler) for request in requests]
    return plans, []


def _python_of_the_pins(request: Request, site: Site, plan: Plan) -> str | None:
    """Only where the requirements have chosen the TensorFlow too, and only if it is not the plan's already."""
    if request.tensorflow or not (request.tensorflow_pin and plan.environment.installs):
        return None
    from hpcflow.projects import wheels

    pythons = pins.pythons_for(site, plan.recipe.tensorflow, plan.recipe.python)
    best = wheels.best_python(request.packages, pythons)
    return str(best) if best and best != pythons[0] else None


def _packages(request: Request, site: Site, code: Snapshot | None, seen: Observed | None) -> _Packages:
    if not request.requirements:
        return _Packages(findings=list(_on_unused_files(request, code)))
    from hpcflow.projects import requirements  # Only they pay for its parsers.

    has_stack = not seen or any(name in seen["packages"] for name in TENSORFLOW_PACKAGES)
    python = seen["python"] if seen else site.stacks[site.defaults.tensorflow].python
    needs = requirements.read(
        request.requirements, code.root if code else root.find(request.project, Path.cwd()), python, has_stack
    )
    fields = {
        "packages": tuple(needs.lines),
        "constraints": tuple(needs.constraints),
        "requires_mpi": needs.uses_mpi,
        "tensorflow_pin": Pin(str(needs.tensorflow), needs.tensorflow_at) if needs.tensorflow else None,
    }
    if needs.conda:
        exact = [one.version.removesuffix(".*") for one in needs.tensorflow if one.operator == "=="]
        versions = needs.conda.versions | ({"tensorflow": exact[0]} if exact else {})
        known = {
            name: version or "" for name, version in versions.items() if version or name not in TENSORFLOW_PACKAGES
        }
        fields |= {"conda_file": needs.conda, "installed": known | ({"horovod": ""} if needs.uses_mpi else {})}
    return _Packages(fields, needs.carried, needs.findings)


def _on_unused_files(request: Request, code: Snapshot | None) -> Iterator[Finding]:
    """Nothing is installed unasked, and a job that lacks a package would say so only after its wait."""
    if not code or request.venv or request.conda or request.image or not code.script.further_imports:
        return
    names = ("requirements.txt", "environment.yml", "environment.yaml", "pyproject.toml", "setup.py")
    path = next((code.root / name for name in names if name in code.files), None)
    fix = f"add --requirements {shell_path(path)}" if path else "list them in a file, and give that to --requirements"
    message = f"the code imports {', '.join(code.script.further_imports[:5])}, which the job's environment may not have"
    yield warning("requirements", message, fix)


def tell(findings: Iterable[Finding]) -> None:
    for found in findings:
        logging.getLogger("hpcflow").log(logging.INFO if found.severity == "note" else logging.WARNING, "%s", found)


def _with_settings(request: Request, assignments: bool) -> Request:
    return request.model_copy(update={"arguments": with_point(request.arguments, request.settings or {}, assignments)})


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
    if plan.engine not in (engines.USUAL, engines.NONE) and plan.task.averages:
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
