"""Request + Site -> Plan. Touches no process, and no file but the package's own tables."""

import re
from collections.abc import Iterator
from datetime import timedelta

from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import pins, recipe_for
from hpcflow.findings import Finding, InputError, note, warning
from hpcflow.planning import workloads
from hpcflow.planning.directives import cores_per_worker, directives
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Options, Request
from hpcflow.planning.resources import Offer, Shape, fit
from hpcflow.planning.stacks import choose_engine, choose_stack
from hpcflow.sites.schema import Mpi, Site, Stack
from hpcflow.slurm.times import format_time


def resolve(request: Request, site: Site) -> Plan:
    program: tuple[str, ...]
    if request.script:
        program = ("hpcflow.worker.script", f"code/{request.script.entry}")
    else:
        program = (workloads.module_of(request.workload),)
    if request.venv and request.conda:
        raise InputError("environment", "both --venv and --conda were given", "leave out one")
    shape, offer = fit(request, site)
    setup, compatibility = choose_stack(request, site, offer.node if shape.gpus_per_node else None)
    engine, engine_reason = choose_engine(request, Number(setup.tensorflow))
    mpi = site.mpi if engine == "horovod" else None
    recipe = recipe_for(setup.tensorflow, setup.stack, mpi, gpus=shape.gpus_per_node > 0)
    modules = _modules(site, setup.stack, mpi, shape)
    on_slurm = site.scheduler == "slurm"
    account = request.account or site.defaults.account
    job_name = request.job_name or (request.script.entry[:-3] if request.script else request.workload)
    kind, launcher = _launcher(site, mpi, shape, offer)
    requeues = (10 if request.max_requeues is None else request.max_requeues) if on_slurm else 0

    variables = site.variables | {
        "HPCFLOW_WORKERS": str(shape.nodes * shape.workers_per_node),
        "HPCFLOW_NODE_GPUS": str(shape.gpus_per_node),
        "HPCFLOW_LAUNCHER": kind,
        "HPCFLOW_ENGINE": engine,
    }
    if on_slurm and not shape.gpus_per_node:
        variables["CUDA_VISIBLE_DEVICES"] = ""  # A node may have GPUs that belong to other jobs.
    if request.allow_cpu:
        variables["HPCFLOW_ALLOW_CPU"] = "1"
    named = {"job-name": job_name, "account": account}
    assignments = [entry.partition("=") for entry in request.env]
    # A requirement must not bring a numpy that our TensorFlow cannot import.
    guarded = pins(setup.tensorflow) if request.packages and not (request.venv or request.conda) else []
    return Plan(
        workload=request.script.entry if request.script else request.workload,
        arguments=request.arguments,
        job_name=job_name,
        site=site.name,
        site_title=site.title,
        scheduler=site.scheduler,
        engine=engine,
        nodes=shape.nodes,
        workers_per_node=shape.workers_per_node,
        gpus_per_node=shape.gpus_per_node,
        time_limit_minutes=shape.time // timedelta(minutes=1) if on_slurm else None,
        longest_minutes=offer.partition.max_time // timedelta(minutes=1) if offer.partition.max_time else None,
        node=offer.node,
        rates=site.rates,
        directives=directives(request, site, shape, offer, named, warn=kind == "srun") if on_slurm else {},
        modules=(*modules, *request.module),
        module_init=site.modules.init,
        variables=variables,
        cache_places=tuple(_cache_places(site, account)),
        recipe=recipe,
        environment_key=recipe.key((*modules, *request.module), site.name),
        launcher=launcher,
        command=("python", "-m", "hpcflow.worker.supervisor", "python", "-m", *program, *request.arguments),
        reasons=_reasons(request, site, shape, offer) | {"engine": engine_reason},
        findings=(*_remarks(request, site, shape, account), *compatibility),
        script=request.script,
        settings=request.settings,
        user_variables={name: value if equals else None for name, equals, value in assignments},
        packages=(*request.packages, *guarded),
        venv=request.venv,
        conda=request.conda,
        max_requeues=requeues,
        options=request.model_dump(include=set(Options.model_fields) - {"ssh"}, exclude_defaults=True, mode="json")
        | {"cluster": request.cluster or site.name, "tensorflow": setup.tensorflow, "engine": engine},
    )


def _modules(site: Site, stack: Stack, mpi: Mpi | None, shape: Shape) -> tuple[str, ...]:
    # A site's own TensorFlow may not even import without its CUDA, so only a CPU wheel does without.
    cuda = stack.cuda_modules if shape.gpus_per_node or stack.build != "wheel" else ()
    names = [*site.modules.first, *(mpi.modules if mpi else ()), stack.python_module, *cuda, *stack.modules]
    return tuple(dict.fromkeys(filter(None, names)))


def _launcher(site: Site, mpi: Mpi | None, shape: Shape, offer: Offer) -> tuple[str, tuple[str, ...]]:
    """Its kind, which tells a worker where to find its rank, and its command."""
    workers, per_node = str(shape.nodes * shape.workers_per_node), str(shape.workers_per_node)
    if mpi is None and site.scheduler == "local":
        return "spawn", ("python", "-m", "hpcflow.worker.spawn", workers)
    if mpi is None or mpi.launcher == "srun":
        # From 22.05 to 23.11, srun did not take --cpus-per-task from sbatch.
        cores = f"--cpus-per-task={cores_per_worker(shape, offer)}"
        plugin = [] if mpi and mpi.pmi == "default" else [f"--mpi={mpi.pmi if mpi else 'none'}"]
        return "srun", ("srun", *plugin, "--kill-on-bad-exit=1", cores, "--export=ALL")
    if mpi.family == "openmpi":
        return "openmpi", (
            "mpiexec",
            "-n",
            workers,
            "--map-by",
            f"ppr:{per_node}:node:OVERSUBSCRIBE",
            "--bind-to",
            "none",
        )
    # Left to itself, mpiexec answers one rank's death with SIGKILL, before the others can record their end.
    where = ("-launcher", "fork", "-hosts", "127.0.0.1") if site.scheduler == "local" else ("-ppn", per_node)
    return "mpich", ("mpiexec", "-n", workers, *where, "-disable-auto-cleanup")


def _cache_places(site: Site, account: str | None) -> Iterator[str]:
    for place in filter(None, [site.storage.project, site.storage.scratch]):
        if "{account}" not in place:
            yield place
        elif account and re.fullmatch(r"\w[\w.-]*", account, re.ASCII):
            yield place.replace("{account}", account)


def _reasons(request: Request, site: Site, shape: Shape, offer: Offer) -> dict[str, str]:
    def reason(given: object, otherwise: str) -> str:
        return otherwise if given is None else "asked for"

    reasons = {
        "nodes": reason(request.nodes, "one by default"),
        "gpus_per_node": reason(
            request.gpus_per_node,
            "the nodes have none" if not shape.gpus_per_node else "one for each worker, up to all that a node has",
        ),
        "workers_per_node": reason(request.workers_per_node, "one for each GPU, and at least one"),
        "tensorflow": reason(request.tensorflow, "your environment's, the newest for the tf engine, or the site's"),
        "cuda": reason(request.cuda, "as the site's table says, or else as this TensorFlow needs"),
    }
    if site.scheduler == "slurm":
        chooser = "the site routes jobs itself; " if site.routes_jobs else ""
        reasons["partition"] = reason(request.partition, f"{chooser}{offer.name} fits")
        reasons["time"] = reason(request.time, "the site's default")
    return reasons


def _remarks(request: Request, site: Site, shape: Shape, account: str | None) -> Iterator[Finding]:
    if site.note:
        yield note("site", site.note)
    if site.account.required and not account:
        fix = f"add --account {site.account.example} with your own project's name, or set HPCFLOW_ACCOUNT"
        yield warning("account", f"no account was given, and {site.title} may refuse a job without one", fix)
    workers = shape.nodes * shape.workers_per_node
    if request.script and workers > 1 and not request.script.distributes_with:
        message = (
            f"{request.script.entry} shows no sign of being distributed, so each of {workers} workers would train alone"
        )
        yield warning("script", message, "ask for one worker, or use Horovod or MultiWorkerMirroredStrategy")
    if site.scheduler == "local":
        names = ("time", "account", "partition", "via", "mem", "mail_user", "mail_type", "sbatch")
        if unused := [f"--{name.replace('_', '-')}" for name in names if getattr(request, name)]:
            yield note("site", f"a local run ignores {', '.join(unused)}")
    elif request.time and re.fullmatch(r"\d+:\d+", request.time):
        message = f"to Slurm, --time {request.time} is minutes and seconds, so the limit is {format_time(shape.time)}"
        yield warning("limits", message, f"for hours and minutes, use --time {request.time}:00")
