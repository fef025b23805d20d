"""Request + Site -> Plan. Touches no process, and no file but the package's own tables."""

import re
from collections.abc import Iterator
from datetime import timedelta

from hpcflow import engines, environments
from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import MPICH_WHEEL_UNDER_SRUN, pins, recipe_for
from hpcflow.environments.containers import is_file
from hpcflow.findings import InputError
from hpcflow.options import Options
from hpcflow.planning.directives import directives
from hpcflow.planning.launchers import launcher_for
from hpcflow.planning.plan import Plan
from hpcflow.planning.remarks import reasons, remarks
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Shape, fit
from hpcflow.planning.stacks import choose_stack, modules_for
from hpcflow.sites.schema import Site
from hpcflow.slurm.times import parse_seconds


def resolve(request: Request, site: Site) -> Plan:
    asked = request.model_dump(include=set(Options.model_fields) - {"ssh"}, exclude_defaults=True, mode="json")
    if site.is_cloud:
        _check_cloud(request, site)
    task = request.task
    shape, offer = fit(request, site)
    gpus = shape.gpus_per_node > 0
    environment = environments.choose(request, site, gpus)
    if environment.sealed and request.packages:
        raise InputError("environment", "--requirements cannot be installed into an image", "build them into it")
    choice = choose_stack(request, site, environment, offer.node if gpus else None)
    stack, release = choice.setup.stack, Number(choice.setup.tensorflow)
    engine_name, engine_reason = engines.choose(
        request.engine, task, release, choice.known, request.installed, stack.engine
    )
    engine = engines.named(engine_name)
    engine.refuse(task, release if choice.known else None, engine_reason, environment.installs)
    if choice.known:
        task.check_tensorflow(request.arguments, release)
    recipe = environment.recipe(
        choice.tensorflow,
        lambda: engine.recipe(recipe_for(choice.tensorflow, stack, gpus), stack, site.mpi, gpus),
    )
    mpi = site.mpi if engine.uses_mpi else None
    modules = (*modules_for(site, stack, mpi, gpus), *request.module)
    arguments = (*_recipe(request, site, shape), *request.arguments)
    python = environment.python
    on_slurm = site.scheduler == "slurm"
    account = request.account or site.defaults.account
    job_name = request.job_name or task.job_name
    kind, launcher = launcher_for(site, mpi, shape, offer, environment.sealed)
    requeues = (10 if request.max_requeues is None else request.max_requeues) if on_slurm else 0

    variables = site.variables | {
        "HPCFLOW_WORKERS": str(shape.nodes * shape.workers_per_node),
        "HPCFLOW_NODE_GPUS": str(shape.gpus_per_node),
        "HPCFLOW_LAUNCHER": kind,
        "HPCFLOW_ENGINE": engine.in_worker,
    }
    if kind == "srun" and mpi and mpi.from_wheel and mpi.family == "mpich":
        variables = MPICH_WHEEL_UNDER_SRUN | variables
    if on_slurm and not shape.gpus_per_node:
        variables["CUDA_VISIBLE_DEVICES"] = ""  # A node may have GPUs that belong to other jobs.
    if shape.gpus_per_node and not site.accelerator.cuda:
        kind_of = {
            "DEVICE": site.accelerator.device,
            "DEVICE_PLUGIN": site.accelerator.plugin,
            "DEVICE_PROBE": site.accelerator.probe,
        }
        variables |= {f"HPCFLOW_{name}": value for name, value in kind_of.items() if value}
    variables |= environment.variables([*task.program, *arguments])
    if request.allow_cpu:
        variables["HPCFLOW_ALLOW_CPU"] = "1"
    if request.resumable:
        variables["HPCFLOW_RESUMABLE"] = "1"
    if request.stall_limit:
        variables["HPCFLOW_STALL_SECONDS"] = str(parse_seconds(request.stall_limit))
    named = {"job-name": job_name, "account": account}
    assignments = [entry.partition("=") for entry in request.env]
    # A requirement must not bring a numpy that our TensorFlow cannot import.
    guarded = pins(choice.tensorflow) if request.packages and environment.installs else []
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
        time_limit_minutes=shape.time // timedelta(minutes=1) if site.scheduler != "local" else None,
        longest_minutes=offer.partition.max_time // timedelta(minutes=1) if offer.partition.max_time else None,
        node=offer.node,
        rates=site.rates,
        directives=directives(request, site, shape, offer, named, launcher=kind) if on_slurm else {},
        modules=modules,
        module_init=site.modules.init,
        variables=variables,
        cache_places=tuple(_cache_places(site, account)),
        recipe=recipe,
        environment_key=environment.key(recipe, modules, site.name, [*variables, *(one[0] for one in assignments)]),
        launcher=("env",) if request.inputs and site.cloud.pools else launcher,
        command=(
            python if kind == "spawn" else "python",
            "-m",
            "hpcflow.worker.supervisor",
            python,
            "-m",
            *task.program,
            *arguments,
        ),
        reasons=reasons(request, site, shape, offer) | {"engine": engine_reason},
        findings=(*remarks(request, site, shape, account), *choice.findings),
        script=request.script,
        settings=request.settings,
        user_variables={name: value if equals else None for name, equals, value in assignments},
        packages=(*request.packages, *guarded),
        **environment.stored(),
        cloud=site.cloud if site.is_cloud else None,
        inputs=request.inputs,
        function=request.function,
        mounts=request.mounts,
        max_requeues=requeues,
        assumed_tensorflow=None if choice.known or environment.sealed else choice.setup.tensorflow,
        options=asked
        | {"cluster": request.cluster or site.name, "engine": engine_name}
        | ({"tensorflow": choice.tensorflow} if choice.known else {}),
    )


def _check_cloud(request: Request, site: Site) -> None:
    if (request.nodes or 1) > 1 and not (request.inputs and site.cloud.pools):
        message = f"{site.title} gives a job one machine, with no network to others, so it cannot train across nodes"
        raise InputError("limits", message, "leave out --nodes, and use more GPUs of one")
    if request.image and is_file(request.image):
        raise InputError("image", f"{site.title} cannot start an image from a file", "name one in a registry")
    if request.settings is not None:
        raise InputError("sweep", f"{site.title} has no job arrays", "start each point with `hpcflow run`")
    if own := next((name for name in ("venv", "conda", "module", "requirements") if getattr(request, name)), None):
        raise InputError(
            "environment", f"{site.title} runs only images, so --{own} has no meaning there", "use --image"
        )
    if secret := next((entry for entry in request.env if "=" not in entry), None):
        message = f"{site.title} would store the value of {secret} with the job"
        raise InputError("environment", message, f"if it is no secret, give --env {secret}=VALUE")


def _recipe(request: Request, site: Site, shape: Shape) -> list[str]:
    """The site's arguments for this many workers, but for those that the user gives."""
    recipes = {int(workers): text for workers, text in site.recipes.get(request.workload, {}).items()}
    size = max((workers for workers in recipes if workers <= shape.nodes * shape.workers_per_node), default=None)
    given = {word.partition("=")[0] for word in request.arguments}
    if size is None or "--optimizer" in given:  # A recipe's rates suit only its own.
        return []
    return [
        word
        for part in re.split(r"\s+(?=--)", recipes[size].strip())
        if part.split()[0] not in given
        for word in part.split()
    ]


def _cache_places(site: Site, account: str | None) -> Iterator[str]:
    for place in filter(None, [site.storage.project, site.storage.scratch]):
        if "{account}" not in place:
            yield place
        elif account and re.fullmatch(r"\w[\w.-]*", account, re.ASCII):
            yield place.replace("{account}", account)
