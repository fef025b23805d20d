"""What a job asks of Slurm."""

from hpcflow.findings import InputError
from hpcflow.options import Options
from hpcflow.planning import landing
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Limits, Offer, Shape, fit
from hpcflow.sites.schema import NodeType, Site
from hpcflow.slurm.times import format_time
from hpcflow.worker.format.conventions import warning_seconds

# Set through --sbatch, these would part the job from its Plan.
_RESERVED = {
    **{name: f"use --{name}" for name in ("nodes", "time", "account", "partition", "job-name", "mem", "gpus-per-node")},
    **dict.fromkeys(["ntasks", "ntasks-per-node"], "use --workers-per-node"),
    **dict.fromkeys(["gpus", "gpus-per-task"], "use --gpus-per-node"),
    "cpus-per-task": "use --cpus-per-task",
    "array": "use hpcflow sweep",
    "no-requeue": "use --max-requeues 0",
    **dict.fromkeys(["output", "error", "chdir", "signal", "wrap", "wait"], "edit job.txt instead"),
}


_SMALL_SHARE = 4  # cores for each worker


def is_small(request: Request, shape: Shape) -> bool:
    """A scaling study over nodes must give every size the same."""
    whole = "nodes" in (request.settings or {}) or any(one.startswith("exclusive") for one in request.sbatch)
    return request.task.is_small and shape.nodes == 1 and not (shape.gpus_per_node or whole)


def cpus_per_worker(request: Request, shape: Shape, offer: Offer) -> int:
    most = _SMALL_SHARE * offer.node.threads_per_core if is_small(request, shape) else offer.cpus
    return request.cpus_per_task or min(most, offer.share(shape))


def _memory(request: Request, site: Site, shape: Shape, offer: Offer) -> str | None:
    """The cores' share of the node's, where a job that names none would get too little."""
    if other := next((one for one in request.sbatch if one.startswith("mem-per-")), None):
        if request.mem:
            raise InputError("sbatch", f"Slurm does not take --sbatch {other} together with --mem", "leave out one")
        return None
    if request.mem:
        return f"{request.mem}M" if request.mem.isdecimal() else request.mem
    if not (site.asks_for_memory and offer.node.memory_mib):
        return None
    cpus = shape.workers_per_node * max(
        cpus_per_worker(request, shape, offer), offer.share(shape) * bool(shape.gpus_per_node)
    )
    return f"{offer.node.memory_mib * cpus // offer.node.cpus}M"


def gpu_directives(site: Site, node: NodeType, per_node: int, nodes: int) -> dict[str, str]:
    values = {"per_node": per_node, "total": per_node * nodes, "type": node.gres_type}
    forms = {key: form if node.gres_type else form.replace("{type}:", "") for key, form in site.gpu_request.items()}
    return {key: form.format(**values) for key, form in forms.items()}


def directives(
    request: Request, site: Site, shape: Shape, offer: Offer, named: dict[str, str | None], launcher: str | None
) -> dict[str, str]:
    """A job with a `launcher` is warned of its time limit. Only srun's tasks are ours; otherwise the shell is told."""
    warning = f"{'' if launcher == 'srun' else 'B:'}USR2@{warning_seconds(shape.time.total_seconds())}"
    routed = landing.is_routed(request, site)
    asked: dict[str, object] = {
        **named,
        "partition": None
        if routed or offer.partition.request
        else ",".join(landing.partitions(request, site, shape, offer)),
        **offer.partition.request,
        "nodes": shape.nodes,
        "ntasks-per-node": shape.workers_per_node,
        "cpus-per-task": cpus_per_worker(request, shape, offer),
    }
    if shape.gpus_per_node:
        if request.gpu_type:
            site = site.model_copy(update={"gpu_request": landing.with_type(site.gpu_request)})
        asked |= gpu_directives(site, offer.node, shape.gpus_per_node, shape.nodes)
    asked |= {
        "mem": _memory(request, site, shape, offer),
        "time": format_time(shape.time),
        "signal": warning if launcher else None,
        "no-requeue" if request.max_requeues == 0 else "requeue": "",
        "mail-user": request.mail_user,
        "mail-type": request.mail_type or (request.mail_user and "END,FAIL"),
        "output": "slurm-%j.out",
        "open-mode": "append",
    }
    for name, _, value in (option.partition("=") for option in request.sbatch):
        # sbatch takes any unambiguous start of an option's name.
        taken = name if name in _RESERVED else next((other for other in _RESERVED if other.startswith(name)), None)
        if taken or name in site.gpu_request:
            fix = _RESERVED[taken] if taken else "use --gpus-per-node, or change the site file"
            raise InputError("sbatch", f"--sbatch {name} would override a setting that hpcflow controls", fix)
        asked[name] = value
    return {key: str(value) for key, value in asked.items() if value is not None}


def for_one_core(options: Options, site: Site, scheduler: Limits, job_name: str) -> dict[str, str]:
    """For a small service, such as TensorBoard. Of the user's defaults, those that size a training do not apply."""
    own = options.model_dump(include={"time", "partition"})
    request = Request(workload=job_name, nodes=1, gpus_per_node=0, workers_per_node=1, max_requeues=0, **own)
    named = {"job-name": job_name, "account": options.account or site.defaults.account}
    shape, offer = fit(request, site, scheduler)
    small = {"cpus-per-task": "1"} | ({"mem": "4G"} if site.asks_for_memory else {})
    return directives(request, site, shape, offer, named, launcher=None) | small
