"""What `--distribute` refuses before the queue, and which engine it gets."""

from hpcflow.compat.numbers import Number
from hpcflow.findings import InputError
from hpcflow.planning.request import Request
from hpcflow.sites.schema import Site
from hpcflow.worker.format.conventions import ALONE, FIRST_TO_DISTRIBUTE

FIRST_RELEASE = Number(FIRST_TO_DISTRIBUTE)
_AS_IT_IS = "leave out --distribute, or remove that from the script"
_LIBRARIES = {"horovod": "Horovod", "tf": "a multi-worker strategy", "mpi": "mpi4py", "torch": "torch.distributed"}
# By `Source.against_distributing`. Reading may mislead, so --force leaves these to the check before the first step.
_OBSTACLES = {
    "no keras": ("does not import Keras or TensorFlow", ALONE),
    "no fit": (
        "never calls fit, and hpcflow cannot split the batches of a custom training loop",
        f"move the body of the loop into the model's train_step and call fit, or {ALONE}",
    ),
    "backend": ("sets KERAS_BACKEND to something other than tensorflow", f"set it to tensorflow, or {ALONE}"),
    "strategy": ("uses a tf.distribute strategy already", _AS_IT_IS),
    "graph": ("turns eager execution off", f"leave it on, or {ALONE}"),
    "stateful": ("has a stateful recurrent layer, which needs every row of each batch", ALONE),
}


def check(request: Request, site: Site, gpus: bool) -> None:
    source, name = request.script, request.task.name
    if source is None or not source.is_shared_out:
        return
    obstacle = None
    if source.kind in ("shell", "program"):
        obstacle = "is not Python, and every worker would repeat its other commands", "run the training script directly"
    elif source.distributes_with:
        obstacle = f"uses {_LIBRARIES[source.distributes_with]} already", _AS_IT_IS
    elif source.against_distributing and not request.force:
        reason, fix = _OBSTACLES[source.against_distributing]
        obstacle = reason, f"{fix}\n       or, if hpcflow has misread it, add --force"
    if obstacle:
        raise InputError("script", f"{name} cannot be distributed: it {obstacle[0]}", obstacle[1])
    if request.engine == "none":
        raise InputError("engine", "--distribute needs an engine to exchange gradients", "leave out --engine")
    if gpus and not site.accelerator.cuda:
        raise InputError("script", f"--distribute cannot use a {site.accelerator.device}", ALONE)


def engine(request: Request, release: Number | None, only: str | None, sites: str | None) -> tuple[str, str]:
    """The name, and the reason for it. `only` is the image's one, and `sites` the site's default."""
    if release and release < FIRST_RELEASE:
        message = f"--distribute needs TensorFlow {FIRST_RELEASE} or newer, and this job has {release}"
        raise InputError("tensorflow", message, f"use --tensorflow {FIRST_RELEASE} or newer, or an environment with it")
    if only:
        return only, "the site's image has no other"
    if request.engine:
        return request.engine, "asked for"
    if request.requires_mpi:
        return "horovod", "the requirements name MPI"
    return (
        (sites, "the site's default") if sites == "horovod" else ("tf", "--distribute needs nothing compiled with it")
    )
