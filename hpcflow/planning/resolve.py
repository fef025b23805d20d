"""Request + Site -> Plan. Touches no process, and no file but the package's own tables."""

import hashlib
import re
from collections.abc import Iterator
from datetime import timedelta

from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import MPICH_WHEEL_UNDER_SRUN, pins, recipe_for
from hpcflow.findings import InputError
from hpcflow.options import Options
from hpcflow.planning.containers import Container, container_for
from hpcflow.planning.directives import directives
from hpcflow.planning.launchers import launcher_for
from hpcflow.planning.plan import Plan
from hpcflow.planning.remarks import reasons, remarks
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Shape, fit
from hpcflow.planning.stacks import choose_engine, choose_stack, image_of
from hpcflow.sites.schema import Mpi, Site, Stack
from hpcflow.slurm.times import parse_seconds


def resolve(request: Request, site: Site) -> Plan:
    asked = request.model_dump(include=set(Options.model_fields) - {"ssh"}, exclude_defaults=True, mode="json")
    if site.is_cloud:
        _check_cloud(request, site)
    request = request.model_copy(update={"image": image_of(request, site)})
    if len(given := [f"--{name}" for name in ("venv", "conda", "image") if getattr(request, name)]) > 1:
        raise InputError("environment", f"both {given[0]} and {given[1]} were given", "leave out one")
    if request.image and request.packages:
        raise InputError("environment", "--requirements cannot be installed into an image", "build them into it")
    task = request.task
    shape, offer = fit(request, site)
    setup, compatibility = choose_stack(request, site, offer.node if shape.gpus_per_node else None)
    engine, engine_reason = choose_engine(request, Number(setup.tensorflow), setup.stack.engine)
    mpi = site.mpi if engine == "horovod" else None
    recipe = recipe_for(setup.tensorflow, setup.stack, mpi, gpus=shape.gpus_per_node > 0)
    task.check_tensorflow(request.arguments, Number(setup.tensorflow))
    container = container_for(request.image, site, shape.gpus_per_node > 0) if request.image else None
    modules = _modules(site, setup.stack, mpi, shape)
    arguments = (*_recipe(request, site, shape), *request.arguments)
    python = "python3" if container else "python"  # `python` is what enters the container.
    on_slurm = site.scheduler == "slurm"
    account = request.account or site.defaults.account
    job_name = request.job_name or task.job_name
    kind, launcher = launcher_for(site, mpi, shape, offer, container is not None)
    requeues = (10 if request.max_requeues is None else request.max_requeues) if on_slurm else 0

    variables = site.variables | {
        "HPCFLOW_WORKERS": str(shape.nodes * shape.workers_per_node),
        "HPCFLOW_NODE_GPUS": str(shape.gpus_per_node),
        "HPCFLOW_LAUNCHER": kind,
        "HPCFLOW_ENGINE": engine,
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
    if container and (paths := [word for word in (*arguments, request.inputs or "") if re.match("[/~][^:]*$", word)]):
        variables["HPCFLOW_BINDS"] = ":".join(paths)
    if request.allow_cpu:
        variables["HPCFLOW_ALLOW_CPU"] = "1"
    if request.resumable:
        variables["HPCFLOW_RESUMABLE"] = "1"
    if request.stall_limit:
        variables["HPCFLOW_STALL_SECONDS"] = str(parse_seconds(request.stall_limit))
    named = {"job-name": job_name, "account": account}
    assignments = [entry.partition("=") for entry in request.env]
    # A requirement must not bring a numpy that our TensorFlow cannot import.
    guarded = pins(setup.tensorflow) if request.packages and not (request.venv or request.conda) else []
    return Plan(
        workload=task.name,
        arguments=arguments,
        job_name=job_name,
        site=site.name,
        site_title=site.title,
        scheduler=site.scheduler,
        engine=engine,
        nodes=shape.nodes,
        workers_per_node=shape.workers_per_node,
        gpus_per_node=shape.gpus_per_node,
        time_limit_minutes=shape.time // timedelta(minutes=1) if site.scheduler != "local" else None,
        longest_minutes=offer.partition.max_time // timedelta(minutes=1) if offer.partition.max_time else None,
        node=offer.node,
        rates=site.rates,
        directives=directives(request, site, shape, offer, named, launcher=kind) if on_slurm else {},
        modules=(*modules, *request.module),
        module_init=site.modules.init,
        variables=variables,
        cache_places=tuple(_cache_places(site, account)),
        recipe=recipe,
        environment_key=_key_of(container, variables, request)
        if container
        else recipe.key((*modules, *request.module), site.name),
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
        findings=(*remarks(request, site, shape, account), *compatibility),
        script=request.script,
        settings=request.settings,
        user_variables={name: value if equals else None for name, equals, value in assignments},
        packages=(*request.packages, *guarded),
        venv=request.venv,
        conda=request.conda,
        container=container,
        cloud=site.cloud if site.is_cloud else None,
        inputs=request.inputs,
        function=request.function,
        mounts=request.mounts,
        max_requeues=requeues,
        options=asked | {"cluster": request.cluster or site.name, "tensorflow": setup.tensorflow, "engine": engine},
    )


def _check_cloud(request: Request, site: Site) -> None:
    if (request.nodes or 1) > 1 and not (request.inputs and site.cloud.pools):
        message = f"{site.title} gives a job one machine, with no network to others, so it cannot train across nodes"
        raise InputError("limits", message, "leave out --nodes, and use more GPUs of one")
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


def _key_of(container: Container, variables: dict[str, str], request: Request) -> str:
    passed = [*variables, *(entry.partition("=")[0] for entry in request.env)]  # Docker is given them by name.
    return f"image-{hashlib.sha256(repr((container, sorted(passed))).encode()).hexdigest()[:10]}"


def _modules(site: Site, stack: Stack, mpi: Mpi | None, shape: Shape) -> tuple[str, ...]:
    # A site's own TensorFlow may not even import without its CUDA, so only a CPU wheel does without.
    cuda = stack.cuda_modules if shape.gpus_per_node or stack.build != "wheel" else ()
    if stack.image:  # The image has its own MPI, and needs the site's only to be launched by it.
        launching = mpi.modules if mpi and mpi.launcher != "srun" else ()
        return tuple(dict.fromkeys([*site.modules.first, *launching, *site.containers.modules]))
    names = [*site.modules.first, *(mpi.modules if mpi else ()), stack.python_module, *cuda, *stack.modules]
    return tuple(dict.fromkeys(filter(None, names)))


def _cache_places(site: Site, account: str | None) -> Iterator[str]:
    for place in filter(None, [site.storage.project, site.storage.scratch]):
        if "{account}" not in place:
            yield place
        elif account and re.fullmatch(r"\w[\w.-]*", account, re.ASCII):
            yield place.replace("{account}", account)
