"""Says whether TensorFlow will use the GPU."""

import logging
import os
import shutil
from dataclasses import replace

from hpcflow import interrupts, places
from hpcflow.api import PathLike
from hpcflow.api.run import run
from hpcflow.compat import observation
from hpcflow.compat.combination import as_typed
from hpcflow.compat.on_machine import check_image, host_seen, hosts_of
from hpcflow.compat.on_site import check_site
from hpcflow.compat.report import CudaReport as CudaReport
from hpcflow.compat.report import check_versions
from hpcflow.config import with_defaults
from hpcflow.diagnosis.of_probe import judge_probe
from hpcflow.environments import containers
from hpcflow.findings import InputError
from hpcflow.lifecycle.outcome import outcome
from hpcflow.lifecycle.prepare import site_here
from hpcflow.lifecycle.wait import see_through
from hpcflow.planning.resources import probe_options
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site


def check_cuda(
    *,
    cluster: PathLike | None = None,
    tensorflow: str | None = None,
    cuda: str | None = None,
    cudnn: str | None = None,
    driver: str | None = None,
    gpu: str | None = None,
    python: PathLike | None = None,
    horovod: str | None = None,
    keras: str | None = None,
    image: PathLike | None = None,
    probe: bool = False,
    account: str | None = None,
    partition: str | None = None,
) -> CudaReport:
    """Check whether TensorFlow will use the GPU, and return a `CudaReport`.

    You can check a set of versions, a cluster or a container image. With no arguments, hpcflow checks this computer.
    The arguments are the options of `hpcflow check-cuda`. Give versions as strings, because Python reads the number
    2.10 as 2.1.
    """
    given = {name: value for name, value in locals().items() if value not in (None, False, "")}
    if numeric := [name for name, value in given.items() if isinstance(value, float)]:
        raise InputError(numeric[0], f"{numeric[0]} is a number, and 2.10 would be read as 2.1", "give it as text")
    typed = {name: str(value) for name, value in given.items() if name != "probe" and str(value).strip()}
    if probe:
        return _probe(typed)
    if account or partition:
        raise InputError("usage", "--account and --partition are for the job of --probe", "add --probe")
    if "image" in typed:
        return _of_image(typed)
    if "cluster" in typed:
        site = load_site(typed.pop("cluster"))
        if site.scheduler != "local" or typed:
            return check_site(site, as_typed(typed))
    interpreter = typed.get("python", "")
    if (
        os.path.isabs(interpreter)
        or interpreter.startswith((".", "~"))
        or (os.sep in interpreter and os.path.isfile(interpreter))
    ):
        if len(typed) > 1:
            raise InputError("usage", "--python is a path, so you cannot also give versions", "leave out the versions")
    elif typed:
        return check_versions(as_typed(typed))
    return observation.examine_here(interpreter or None, load_site(with_defaults({}).cluster))


def _of_image(typed: dict[str, str]) -> CudaReport:
    image, site = (
        containers.anchored(typed.pop("image")),
        load_site(with_defaults({"cluster": typed.pop("cluster", None)}).cluster),
    )
    if extra := sorted(set(typed) - {"driver", "gpu"}):
        raise InputError("usage", f"with --image, hpcflow detects --{extra[0]} itself", f"leave out --{extra[0]}")
    container = containers.container_for(image, site, gpus=bool(shutil.which("nvidia-smi")))
    seen = observation.observe_image(container.image, container.runtime, container.options)
    given = as_typed(typed)
    nodes = [node for node in site.node_types.values() if node.gpus]
    theirs = hosts_of(nodes) if places.scheduler_named(site.scheduler).has_login_node else []
    hosts = theirs or host_seen(seen) or [given]
    return check_image(
        seen, [replace(host, driver=given.driver or host.driver, gpu=given.gpu or host.gpu) for host in hosts]
    )


@interrupts.undone_if_cut_short()
def _probe(options: dict[str, str]) -> CudaReport:
    if extra := sorted(set(options) - {"cluster", "tensorflow", "cuda", "image", "account", "partition"}):
        raise InputError("usage", f"with --probe, hpcflow detects --{extra[0]} itself", f"leave out --{extra[0]}")
    defaults = with_defaults(options)
    site = site_here(defaults.cluster)
    sizes = probe_options(site, places.scheduler_named(site.scheduler), defaults.partition)
    started = RunFolder(run("probe", dry_run=False, wait=False, force=True, **(options | sizes)).path)
    see_through(
        started, wait=True, progress=logging.getLogger("hpcflow").isEnabledFor(logging.INFO), stops_with_us=True
    )
    report = judge_probe(outcome(started), site)
    return CudaReport(report.findings, report.details | {"run": str(started.path)})
