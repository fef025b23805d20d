"""Request + Site -> Plan. Touches no process, and no file but the package's own tables."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from hpcflow import engines, environments
from hpcflow.compat import nvcc, on_site
from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import Recipe, pins, recipe_for
from hpcflow.compat.rules import verdict
from hpcflow.environments.environment import Environment
from hpcflow.findings import Finding, HpcflowError, InputError, note, warning
from hpcflow.options import Options
from hpcflow.planning import accelerators, distributing, image_mpi, keras_2, landing, site_arguments
from hpcflow.planning import variables as users_variables
from hpcflow.planning.plan import Plan
from hpcflow.planning.planner import Draft, Planner
from hpcflow.planning.remarks import reasons, remarks
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Offer, Shape, fit, is_of_type
from hpcflow.planning.stacks import Choice, choose_stack, modules_for, on_another_node, usual_image
from hpcflow.sites.schema import Site
from hpcflow.slurm.times import parse_seconds

_MINUTE = timedelta(minutes=1)
_PASSED_ON = (
    "script",
    "settings",
    "inputs",
    "function",
    "mounts",
    "constraints",
)  # A Plan holds them just as its Request did.


def resolve(request: Request, site: Site, scheduler: Planner) -> Plan:
    """`scheduler` is the site's."""
    scheduler.check(request, site)
    task, (shape, offer) = request.task, fit(request, site, scheduler)
    gpus = shape.gpus_per_node > 0
    distributing.check(request, site, gpus)
    environment = environments.choose(request, site, gpus, request.conda_file, usual_image(request, site))
    if environment.sealed and request.packages:
        raise InputError(
            "environment",
            "--requirements cannot be installed into an image",
            "add the packages when you build the image",
        )
    offer, choice = _offer_and_stack(request, site, environment, shape, offer)
    pin, on_other_nodes = _pinned(request, site, environment, shape, offer, choice) if gpus else (None, [])
    engine_name, engine_reason = _engine_for(request, site, choice, environment, shape)
    engine, stack = engines.named(engine_name), choice.setup.stack
    mpi = site.mpi if engine.uses_mpi else None
    keras = keras_2.choose(request, choice, environment, shape.nodes * shape.workers_per_node)

    def wanted() -> Recipe:
        plain = recipe_for(choice.setup, gpus).model_copy(update={"tf_keras": keras.requirement})
        made = engine.recipe(plain, stack, site.mpi, gpus)
        return made.model_copy(update=nvcc.settings(site, choice.setup)) if made.nccl_switch else made

    recipe = environment.recipe(choice.tensorflow, wanted)
    modules = (*modules_for(site, stack, mpi, gpus), *request.module)
    of_site, on_arguments = site_arguments.choose(request, site, shape.nodes * shape.workers_per_node)
    arguments = (*of_site, *request.arguments)
    job_name, account = request.job_name or task.job_name, request.account or site.defaults.account
    draft = Draft(request, site, shape, offer, mpi, environment.sealed, job_name, account)
    terms = scheduler.terms(_with_pin(draft, pin) if pin else draft)
    findings = [*remarks(request, site, account, scheduler), *terms.findings, *choice.findings, *on_other_nodes]
    findings += [*on_arguments, *task.remarks(arguments, shape.nodes * shape.workers_per_node), *keras.findings]
    container = environment.stored().get("container")
    if container and mpi and engine.imports(task):
        findings += image_mpi.remarks(container, mpi, terms.launcher)
    if gpus:
        findings += accelerators.check_engine(request, site, engine_name, engine_reason)
        findings += accelerators.on_the_driver(container, offer.node)
    if recipe.nccl_switch and shape.nodes * shape.workers_per_node > 1:
        findings += nvcc.remarks(site, choice.setup)
    variables = site.variables | {"HPCFLOW_LAUNCHER": terms.launcher.kind, "HPCFLOW_ENGINE": engine.in_worker}
    variables |= terms.variables | _for_workers(request, site, shape) | keras.variables
    variables |= environment.variables([*task.program, *arguments])
    users = {name: value if equals else None for name, equals, value in (one.partition("=") for one in request.env)}
    if on_nodes := users_variables.expanded_on_nodes(users):
        variables["HPCFLOW_EXPAND"] = " ".join(on_nodes)
    findings += users_variables.remarks(users)
    python = environment.python_for(terms.launcher.kind)
    # A requirement must not bring a numpy that our TensorFlow cannot import.
    packages = (*request.packages, *_lacking(request, environment))
    guarded = pins(choice.tensorflow) if packages and environment.installs else []
    of_software = {"tensorflow": choice.reason, "engine": engine_reason} | keras.reasons
    return Plan(
        workload=task.name,
        arguments=arguments,
        job_name=job_name,
        site=site.name,
        site_title=site.title,
        scheduler=site.scheduler,
        engine=engine_name,
        nodes=shape.nodes,
        workers_per_node=shape.workers_per_node,
        gpus_per_node=shape.gpus_per_node,
        time_limit_minutes=None if "time" in scheduler.ignores else shape.time // _MINUTE,
        longest_minutes=offer.partition.max_time // _MINUTE if offer.partition.max_time else None,
        node=offer.node,
        rates=site.rates,
        directives=terms.directives,
        modules=modules,
        module_init=site.modules.init,
        variables=variables,
        cache_places=tuple(_cache_places(site, account)),
        recipe=recipe,
        environment_key=environment.key(recipe, modules, site.name, [*variables, *users]),
        launcher=terms.launcher.words,
        command=(python, "-m", "hpcflow.worker.supervisor", environment.python, "-m", *task.program, *arguments),
        reasons=reasons(request, shape) | terms.reasons | of_software,
        findings=tuple(dict.fromkeys(findings)),
        user_variables=users,
        packages=(*packages, *guarded),
        cloud=terms.cloud,
        max_requeues=terms.max_requeues,
        assumed_tensorflow=None if choice.known or environment.sealed else choice.setup.tensorflow,
        options=_to_plan_again(request, site, choice, engine_name),
        **environment.stored(),
        **{name: getattr(request, name) for name in _PASSED_ON},
    )


def request_of(plan: Plan, changes: dict[str, Any]) -> Request:
    """The way back, to plan it again with other resources."""
    options = dict(plan.options)
    variables = tuple(options.pop("env", ()))  # They were accepted, and are stored already.
    changes = plan.task.resized(changes, plan.gpus_per_node, plan.workers_per_node)
    if {"gpus_per_node", "workers_per_node"} & set(changes):  # One follows from the other.
        options.pop("workers_per_node", None)
        if options.get("gpus_per_node"):
            del options["gpus_per_node"]
    if not plan.gpus_per_node and not {"gpus_per_node", "partition"} & set(changes):
        options["gpus_per_node"] = 0  # A workstation's GPU may not have been found when it was planned.
    sizes = {"nodes", "gpus_per_node", "workers_per_node", "cpus_per_task", "partition"}
    if "cpus-per-task" in plan.directives and not (plan.gpus_per_node or sizes & set(changes)):
        options["cpus_per_task"] = int(plan.directives["cpus-per-task"])  # An earlier release gave a whole node.
    names = (*_PASSED_ON, "workload", "arguments", "packages", "assumed_tensorflow", "conda_file")
    kept = {name: getattr(plan, name) for name in names}
    kept["began_on_keras_3"] = keras_2.began_on_keras_3(plan)
    return Request(**options | changes | kept).model_copy(update={"env": variables})


def _lacking(request: Request, environment: Environment) -> list[str]:
    """What the task itself needs. An image has to have it."""
    return (
        []
        if environment.sealed
        else [one for one in request.task.needs_packages if one not in (request.installed or {})]
    )


def _to_plan_again(request: Request, site: Site, choice: Choice, engine: str) -> dict[str, Any]:
    asked = request.model_dump(include=set(Options.model_fields) - {"ssh"}, exclude_defaults=True, mode="json")
    known = {"tensorflow": choice.tensorflow} if choice.known else {}
    unlisted = choice.setup.stack.build == "wheel" and not on_site.listed_release(site, Number(choice.setup.tensorflow))
    if request.python or (request.tensorflow_pin and unlisted):
        known["python"] = choice.setup.stack.python
    return asked | {"cluster": request.cluster or site.name, **known, "engine": engine}


def _offer_and_stack(
    request: Request, site: Site, environment: Environment, shape: Shape, first: Offer
) -> tuple[Offer, Choice]:
    """Where the first nodes that fit cannot run the stack, others may."""
    workers = shape.nodes * shape.workers_per_node
    try:
        return first, choose_stack(request, site, environment, first.node if shape.gpus_per_node else None, workers)
    except HpcflowError:
        for offer in landing.other_offers(request, site, shape, first) if shape.gpus_per_node else ():
            with contextlib.suppress(HpcflowError):
                return offer, choose_stack(request, site, environment, offer.node, workers)
        raise


def _pinned(
    request: Request, site: Site, environment: Environment, shape: Shape, offer: Offer, choice: Choice
) -> tuple[landing.Pin | None, list[Finding]]:
    """What keeps the job off the nodes that cannot run its stack, and what is to be said of the others."""
    others = [node for node in landing.nodes_for(request, site, shape, offer) if node != offer.node]
    if request.gpu_type and (of_other_types := [node for node in others if not is_of_type(node, request.gpu_type)]):
        if pin := landing.pin(request, site, offer, of_other_types):
            return pin, []
        message = (
            f"Slurm has no way to tell {site.title}'s {request.gpu_type} nodes from other nodes in their partition"
        )
        raise InputError("limits", message, "give them a gres_type or features in the site file")
    judged = {node: on_another_node(choice, environment, node) for node in others}
    unfit = [node for node, found in judged.items() if verdict(found) is False]
    if not unfit:
        return None, [one for found in judged.values() for one in found]
    clash = next(found for found in judged[unfit[0]] if found.severity == "error")
    if request.force:
        return None, [warning(clash.part, f"on some of the nodes, {clash.message} (continuing because of --force)")]
    if pin := landing.pin(request, site, offer, unfit):
        return pin, [note(clash.part, f"the job asks for {pin.in_words}, because on other nodes {clash.message}")]
    fix = "use a --partition without those nodes, give them a gres_type or features in the site file, or use --force"
    raise HpcflowError(clash.part, f"the job could be given nodes where {clash.message}", fix)


def _with_pin(draft: Draft, pin: landing.Pin) -> Draft:
    request = draft.request.model_copy(update={"sbatch": (*draft.request.sbatch, *pin.sbatch)})
    return replace(draft, request=request, site=draft.site.model_copy(update={"gpu_request": pin.gpu_request}))


def _may_need_an_engine(request: Request, environment: Environment, workers: int) -> bool:
    """For code that is not seen to be distributed: whether something that it imports may be."""
    source, installed = request.script, request.installed
    if source is None or request.requires_mpi or source.hints_at_mpi:
        return True
    if not source.unseen or ("torch" in source.frameworks and "tensorflow" not in source.frameworks):
        return False
    if installed is not None:
        return bool({"horovod", "mpi4py"} & set(installed))
    # One worker whose unknown imports come from its requirements is the usual plain script.
    return workers > 1 or not (environment.installs and request.packages)


def _engine_for(
    request: Request, site: Site, choice: Choice, environment: Environment, shape: Shape
) -> tuple[str, str]:
    """Refuses a task that the engine or the TensorFlow cannot run."""
    task, release, workers = request.task, Number(choice.setup.tensorflow), shape.nodes * shape.workers_per_node
    only, usual = choice.setup.stack.engine, site.defaults.engine or (None if site.has_mpi else "tf")
    doubtful = _may_need_an_engine(request, environment, workers)
    if task.is_shared_out:
        name, reason = distributing.engine(request, release if choice.known else None, only, usual)
    else:
        name, reason = engines.choose(
            request.engine, task, release, choice.known, request.installed, only, usual, doubtful, request.requires_mpi
        )
    engine = engines.named(name)
    engine.refuse(task, release if choice.known else None, reason, environment.installs)
    if engine.uses_mpi and not site.has_mpi:
        fix = "add a table [mpi] with its family, modules and pmi; `hpcflow sites discover` finds them"
        raise InputError("site", f"the {name} engine needs MPI, but the site file of {site.title} has none", fix)
    if workers > 1 and task.averages and not (engine.averages or task.users_code):
        raise InputError("engine", f"with --engine {name}, {task.name} can have only one worker", "leave out --engine")
    if choice.known:
        task.check_tensorflow(request.arguments, release)
    return name, reason


def _for_workers(request: Request, site: Site, shape: Shape) -> dict[str, str]:
    values = {
        "WORKERS": str(shape.nodes * shape.workers_per_node),
        "CORES": None if site.partitions else request.cpus_per_task,
        "NODE_GPUS": str(shape.gpus_per_node),
        "ALLOW_CPU": "1" if request.allow_cpu else None,
        "DISTRIBUTE": "1" if request.task.is_shared_out else None,
        "RESUMABLE": "1" if request.resumable else None,
        "STALL_SECONDS": request.stall_limit and str(parse_seconds(request.stall_limit)),
    }
    if shape.gpus_per_node and not (accelerator := site.accelerator).cuda:
        values |= {"DEVICE": accelerator.device, "DEVICE_PLUGIN": accelerator.plugin, "DEVICE_PROBE": accelerator.probe}
    return {f"HPCFLOW_{name}": str(value) for name, value in values.items() if value}


def _cache_places(site: Site, account: str | None) -> Iterator[str]:
    for place in filter(None, [site.storage.project, site.storage.scratch]):
        if "{account}" not in place:
            yield place
        elif account and re.fullmatch(r"\w[\w.-]*", account, re.ASCII):
            yield place.replace("{account}", account)
