"""What stands behind a sandbox's modules."""

import logging
from pathlib import Path

from hpcflow import places
from hpcflow.compat.on_site import python_modules
from hpcflow.compat.recipes import mpi_wheel, tensorflow_requirements, uv_install
from hpcflow.findings import HpcflowError, warning
from hpcflow.places.transports.here import build_environment, cache_folder
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import resolve
from hpcflow.sandbox import installs, toolchains
from hpcflow.sandbox.installs import Software
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site

_log = logging.getLogger("hpcflow")


def local_stack(site: Site) -> tuple[dict[str, Software], Path]:
    """Every Python module is the local worker environment, on an MPI that the site's launcher can start."""
    local = load_site("local")
    local = local.model_copy(update={"mpi": local.mpi.model_copy(update={"family": site.mpi.family})})
    plan = resolve(Request(workload="mnist"), local, places.scheduler_named(local.scheduler))
    environment = build_environment(plan, {"HPCFLOW_CACHE_DIR": str(cache_folder()), "HPCFLOW_ENVIRONMENT": ""})
    python = Software(environment / "bin", {"HPCFLOW_ENVIRONMENT": str(environment)})
    return {name: python for name in python_modules(site) if name}, environment


def real_stacks(site: Site, with_driver: bool) -> tuple[dict[str, Software], Path]:
    """The site's own versions, without Horovod. Returns the modules, and the folder of an MPI from a wheel.

    Without a driver, a TensorFlow that is inside a module is a CPU wheel, and only Python modules are filled.
    """
    wheel = mpi_wheel(site.mpi)
    mpi = installs.once(
        f"mpi-{site.mpi.family}", lambda path: installs.uv("pip", "install", "--system", "--prefix", path, wheel)
    )
    modules = toolchains.behind_modules(site) if with_driver else {}
    for name, python in python_modules(site).items():
        try:
            if name:
                modules[name] = _python_module(site, name, str(python), with_driver)
        except HpcflowError as failure:
            message = f"the module {name} will not load: {failure.finding.message}"
            _log.warning("%s", warning("sandbox", message, failure.finding.fix))
            modules[str(name)] = Software(broken=failure.finding.message)
    if with_driver:  # Only the default stack's CUDA modules have their libraries.
        named = {name for stack in site.stacks.values() for name in stack.cuda_modules}
        for name in named - set(site.stacks[site.defaults.tensorflow].cuda_modules):
            modules.setdefault(name, Software()).variables["HPCFLOW_ALLOW_CPU"] = "1"
    return modules, mpi


def _python_module(site: Site, name: str, python: str, with_driver: bool) -> Software:
    own = {release: stack for release, stack in site.stacks.items() if stack.python_module == name}
    release = next((release for release in reversed(own) if own[release].build != "wheel"), None)
    if release is None:
        return Software(_python(python, None), origin=f"Python {python}")
    if own[release].build == "wheelhouse":
        variables = {"PIP_FIND_LINKS": str(toolchains.wheelhouse(release, python))}
        return Software(_python(python, None), variables, origin=f"Python {python}, with PyPI's wheels as a wheelhouse")
    if with_driver and release == site.defaults.tensorflow:
        return toolchains.own_tensorflow(release, python, own[release].cuda)
    variables = {"HPCFLOW_ALLOW_CPU": "1"} if with_driver else {}  # Otherwise it is set for the whole sandbox.
    return Software(_python(python, release), variables, origin=f"CPU TensorFlow {release}")


def _python(python: str, tensorflow: str | None) -> Path:
    def build(path: Path) -> None:
        installs.uv("venv", "--no-project", "--python", installs.interpreter(python), path)
        if tensorflow:
            installs.uv(*uv_install(python), "--python", path, *tensorflow_requirements(tensorflow, gpus=False))

    return installs.once(f"python{python}" + (f"-tensorflow{tensorflow}" if tensorflow else ""), build) / "bin"
