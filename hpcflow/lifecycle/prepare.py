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
from hpcflow.lifecycle import packages
from hpcflow.options import Options
from hpcflow.places.transports.here import check_passed_variables
from hpcflow.planning.plan import Plan
from hpcflow.planning.points import with_point
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import resolve
from hpcflow.projects import snapshot
from hpcflow.projects.snapshot import Snapshot
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.tasks import paths, script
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
            raise InputError("ssh", f"--ssh needs a Slurm cluster, and {site.title} is not one", "add --cluster")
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
        mounted = paths.named(first.arguments, script.PATHS) if mounts else []
        code = snapshot.take(first.workload, words, first, travels=bool(mounts or first.ssh), mounted=mounted)
    own = None if first.ssh else environments.named(first, site, gpus=False)
    seen = own.look() if own else None
    needs = packages.read(first, site, code, seen)
    source = code.script if code else first.script
    if source and first.distribute and not first.inputs:
        source = source.model_copy(update={"is_shared_out": True})
    read = {"script": source, "installed": seen and seen["packages"], **needs.fields}
    if sweeps:
        requests = [_with_settings(request, bool(code and code.script.takes_assignments)) for request in requests]
    requests = [_checked(request.model_copy(update=read)) for request in requests]
    plans, on_gpus = _plans(requests, site, mounts)
    if python := packages.python_of_the_pins(requests[0], site, plans[0]):
        requests = [request.model_copy(update={"python": python}) for request in requests]
        plans, on_gpus = _plans(requests, site, mounts)

    first, plan = requests[0], max(plans, key=lambda one: one.workers)
    findings = [*plan.findings, *on_gpus, *(code.findings if code else []), *needs.findings]
    if not packed:
        findings += [*_on_the_engine(plan, first), *_on_the_pin(plan, first), *scheduler.remarks(plan)]
    if seen and plan.gpus_per_node and site.accelerator.cuda:
        findings += _clashes(seen, plan, first)
    if not packed:
        elsewhere = scheduler.has_login_node and not (starts_here and not first.ssh and scheduler.is_here())
        findings += _on_the_files(first, elsewhere)
    if starts_here:
        check_passed_variables(plan)
    return Prepared(first, plans, code, findings, needs.local)


def prepare_environment(options: dict[str, Any], starts_here: bool) -> Prepared:
    """For a plain shell, with no project."""
    request, site = request_for("--exec bash", (), options)
    shell = Source(entry="bash", kind="program", in_project=False, distributes_with=None, drives_all_gpus=True)
    return prepare(
        [request.model_copy(update={"script": shell, "distribute": False, "job_name": request.job_name or "shell"})],
        site,
        starts_here=starts_here,
    )


def _plans(requests: list[Request], site: Site, mounts: bool) -> tuple[list[Plan], list[Finding]]:
    """A workstation's GPU that nobody asked for must not stop a job that can run without it."""
    requests = [_with_mounts(request) if mounts else request for request in requests]
    first = requests[0]
    if first.gpus_per_node is not None or site.partitions or site == load_site(first.cluster):
        return _resolved(requests, site), []
    if first.image:  # Docker may not be able to hand it on.
        reason, fix = "it runs in an image", "ask for it with --gpus-per-node 1"
    else:
        try:
            return _resolved(requests, site, allow_cpu=True), []
        except HpcflowError as failure:
            reason, fix = failure.finding.message, str(failure.finding.fix)
    message = f"this run will use the CPU and not this machine's GPU, since {reason}"
    return _resolved(requests, site, gpus_per_node=0), [warning("gpu", message, fix)]


def _resolved(requests: list[Request], site: Site, **changes: Any) -> list[Plan]:
    scheduler = places.scheduler_named(site.scheduler)
    plans = [resolve(request.model_copy(update=changes), site, scheduler) for request in requests]
    if len({plan.engine for plan in plans}) > 1 and "requires_mpi" not in changes:
        return _resolved(requests, site, requires_mpi=True, **changes)  # A study's sizes share one environment.
    return plans


def tell(findings: Iterable[Finding]) -> None:
    for found in findings:
        logging.getLogger("hpcflow").log(logging.INFO if found.severity == "note" else logging.WARNING, "%s", found)


def _with_settings(request: Request, assignments: bool) -> Request:
    return request.model_copy(update={"arguments": with_point(request.arguments, request.settings or {}, assignments)})


def _checked(request: Request) -> Request:
    arguments = request.arguments
    if sum(map(len, arguments)) > 64_000 or any("\0" in word for word in arguments):
        raise InputError("workload", "the arguments contain a NUL or exceed 64,000 characters", "shorten or edit them")
    return request.model_copy(update={"arguments": request.task.checked(arguments)})


def _with_mounts(request: Request) -> Request:
    """For a place that has none of this machine's paths."""
    mounts: dict[str, str] = {}

    def mount(option: str, path: str) -> str:
        mounts[option.lstrip("-")] = paths.anchored(path)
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
        return [warning("data", failure.finding.message, "make sure that it exists on the cluster")]
    return []


def _on_the_engine(plan: Plan, request: Request) -> Iterator[Finding]:
    if plan.task.is_shared_out:
        how = f"one model on {plan.workers} workers, each with a share of every batch (engine {plan.engine})"
        yield note("engine", f"{plan.task.name} trains {how if plan.workers > 1 else 'on one worker, unchanged'}")
    elif plan.engine not in (engines.USUAL, engines.NONE) and plan.task.averages:
        which = f"release {plan.recipe.tensorflow} of" if plan.environment.installs else f"{plan.environment.called}'s"
        yield note("engine", f"the engine is {plan.engine} ({plan.reasons['engine']}), on {which} TensorFlow")
    in_case = plan.task.alone and plan.task.averages and plan.engine == engines.USUAL and not request.engine
    if plan.script and in_case and plan.environment.installs:
        why = f"it imports {', '.join(plan.script.unseen[:3])}" if plan.script.unseen else "the project may use them"
        message = f"{plan.task.name} gets Horovod and MPI in case it needs them, since {why}"
        yield note("engine", message, "if it needs neither, --engine none is quicker to set up")


def _on_the_pin(plan: Plan, request: Request) -> Iterator[Finding]:
    if request.tensorflow_pin and plan.reasons["tensorflow"].endswith(request.tensorflow_pin.place):
        python = f", on Python {request.python}, for which its other pins have wheels" if request.python else ""
        yield note(
            "tensorflow", f"the job gets TensorFlow {plan.recipe.tensorflow}, as {plan.reasons['tensorflow']}{python}"
        )


def _clashes(seen: Observed, plan: Plan, options: Options) -> list[Finding]:
    errors, where = plan.environment.clashes(seen, plan.node), plan.environment.called
    if errors and not (options.force or plan.options.get("allow_cpu") or cpu_allowed()):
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
