"""What a job on an accelerator other than NVIDIA's is refused, or warned of, before the queue."""

import re
from collections.abc import Iterator

from hpcflow.environments.containers import Container
from hpcflow.findings import Finding, InputError, warning
from hpcflow.planning.request import Request
from hpcflow.sites.schema import NodeType, Site

_HABANAS = re.compile(r"/gaudi-docker/(\d+\.\d+)\.\d+/")


def check_engine(request: Request, site: Site, engine: str, reason: str) -> Iterator[Finding]:
    """MultiWorkerMirroredStrategy knows only GPUs, and would put every replica on the CPU."""
    task, source = request.task, request.script
    if engine != "tf" or site.accelerator.device != "HPU" or not task.averages:
        return
    if source and task.uses != "tf" and request.engine != "tf":
        return  # The engine is there only in case the code wants one.
    cause = "MultiWorkerMirroredStrategy cannot use an HPU"
    if source and (request.force or "habana_frameworks" in (*source.unseen, *source.further_imports)):
        yield warning("engine", f"{cause}, so {task.name} has to use Habana's HPUStrategy")
        return
    if task.uses == "tf":
        fix = "use Horovod, or HPUStrategy from habana_frameworks. If hpcflow has misread the code, add --force"
    elif request.engine == "tf":
        fix = "leave out --engine, so that Habana's Horovod is used"
    else:
        fix = "use --engine horovod if habana-horovod is installed. For one card, use --engine none"
    raise InputError("engine", f"the engine is tf ({reason}), and its {cause}", fix)


def on_the_driver(container: Container | None, node: NodeType) -> Iterator[Finding]:
    """Only where the site file names the driver. Every job also asks hl-smi."""
    release = _HABANAS.search(container.image) if container else None
    if release and node.driver and node.driver.split(".")[:2] != release[1].split("."):
        message = f"the image is for Habana's release {release[1]}, and the nodes' driver is {node.driver}"
        yield warning("driver", message, f"ask for nodes with driver {release[1]}, or name another --image")
