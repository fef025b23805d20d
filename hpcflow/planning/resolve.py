"""Request + Site -> Plan. Touches no process, and no file but the package's own tables."""

import re
from collections.abc import Iterator
from datetime import timedelta

from hpcflow.compat.recipes import recipe_for
from hpcflow.findings import Finding, note, warning
from hpcflow.planning import workloads
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Offer, Shape, fit
from hpcflow.planning.stacks import choose_stack
from hpcflow.sites.schema import Site
from hpcflow.slurm.times import format_time


def resolve(request: Request, site: Site) -> Plan:
    workload_module = workloads.module_of(request.workload)
    shape, offer = fit(request, site)
    setup, compatibility = choose_stack(request, site, offer.node if shape.gpus_per_node else None)
    stack = setup.stack
    recipe = recipe_for(setup.tensorflow, stack, site.mpi, gpus=shape.gpus_per_node > 0)
    # A site's own TensorFlow may not even import without its CUDA, so only a CPU wheel does without.
    cuda_modules = stack.cuda_modules if shape.gpus_per_node or stack.build != "wheel" else ()
    modules = tuple(filter(None, [*site.mpi.modules, stack.python_module, *cuda_modules, *stack.modules]))
    on_slurm = site.scheduler == "slurm"
    account = request.account or site.defaults.account
    job_name = request.job_name or request.workload

    variables = site.variables | {
        "HPCFLOW_WORKERS": str(shape.nodes * shape.workers_per_node),
        "HPCFLOW_NODE_GPUS": str(shape.gpus_per_node),
        "HPCFLOW_LAUNCHER": "srun" if site.mpi.launcher == "srun" else site.mpi.family,
    }
    if request.allow_cpu:
        variables["HPCFLOW_ALLOW_CPU"] = "1"
    return Plan(
        workload=request.workload,
        arguments=request.arguments,
        job_name=job_name,
        site=site.name,
        site_title=site.title,
        scheduler=site.scheduler,
        engine="horovod",
        nodes=shape.nodes,
        workers_per_node=shape.workers_per_node,
        gpus_per_node=shape.gpus_per_node,
        time_limit_minutes=shape.time // timedelta(minutes=1) if on_slurm else None,
        directives=_directives(request, site, shape, offer, job_name, account) if on_slurm else {},
        modules=modules,
        module_init=site.modules.init,
        variables=variables,
        cache_places=tuple(_cache_places(site, account)),
        recipe=recipe,
        environment_key=recipe.key(modules, site.name),
        launcher=_launcher(site, shape, offer),
        command=("python", "-m", "hpcflow.worker.supervisor", "python", "-m", workload_module, *request.arguments),
        reasons=_reasons(request, site, shape, offer),
        findings=(*_remarks(request, site, shape, account), *compatibility),
    )


def _cores_per_worker(shape: Shape, offer: Offer) -> int:
    """A GPU comes with its share of the node's cores; workers without GPUs split them all."""
    return max(1, (offer.node.cores or 1) // (offer.node.gpus if shape.gpus_per_node else shape.workers_per_node))


def _directives(
    request: Request, site: Site, shape: Shape, offer: Offer, job_name: str, account: str | None
) -> dict[str, str]:
    routed = site.routes_jobs and not (request.partition or site.defaults.partition)
    directives: dict[str, object] = {
        "job-name": job_name,
        "account": account,
        "partition": None if routed else offer.name,
        "nodes": shape.nodes,
        "ntasks-per-node": shape.workers_per_node,
        "cpus-per-task": _cores_per_worker(shape, offer),
    }
    if shape.gpus_per_node:
        counts = {"per_node": shape.gpus_per_node, "total": shape.gpus_per_node * shape.nodes}
        directives |= {key: form.format(**counts, type=offer.node.gres_type) for key, form in site.gpu_request.items()}
    directives |= {"time": format_time(shape.time), "output": "slurm-%j.out", "open-mode": "append"}
    return {key: str(value) for key, value in directives.items() if value is not None}


def _launcher(site: Site, shape: Shape, offer: Offer) -> tuple[str, ...]:
    workers, per_node = str(shape.nodes * shape.workers_per_node), str(shape.workers_per_node)
    if site.mpi.launcher == "srun":
        # From 22.05 to 23.11, srun did not take --cpus-per-task from sbatch.
        cores = f"--cpus-per-task={_cores_per_worker(shape, offer)}"
        return ("srun", f"--mpi={site.mpi.pmi}", "--kill-on-bad-exit=1", cores, "--export=ALL")
    if site.mpi.family == "openmpi":
        return ("mpiexec", "-n", workers, "--map-by", f"ppr:{per_node}:node:OVERSUBSCRIBE", "--bind-to", "none")
    # Left to itself, mpiexec answers one rank's death with SIGKILL, before the others can record their end.
    where = ("-launcher", "fork", "-hosts", "127.0.0.1") if site.scheduler == "local" else ("-ppn", per_node)
    return ("mpiexec", "-n", workers, *where, "-disable-auto-cleanup")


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
        "tensorflow": reason(request.tensorflow, "the site's default"),
        "cuda": reason(request.cuda, "as the site's table says, or else as this TensorFlow needs"),
        "engine": reason(request.engine, "Horovod supports this TensorFlow"),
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
    if site.scheduler == "local":
        if unused := [f"--{name}" for name in ("time", "account", "partition", "via") if getattr(request, name)]:
            yield note("site", f"a local run ignores {', '.join(unused)}")
    elif request.time and re.fullmatch(r"\d+:\d+", request.time):
        message = f"to Slurm, --time {request.time} is minutes and seconds, so the limit is {format_time(shape.time)}"
        yield warning("limits", message, f"for hours and minutes, use --time {request.time}:00")
