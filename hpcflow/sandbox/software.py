"""What stands behind a sandbox's modules."""

import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from hpcflow import places
from hpcflow.compat.on_site import python_modules
from hpcflow.compat.recipes import mpi_wheel, tensorflow_requirements, uv_install
from hpcflow.findings import HpcflowError, warning
from hpcflow.places.transports.here import build_environment, cache_folder
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import resolve
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site

_log = logging.getLogger("hpcflow")


@dataclass
class Software:
    """What loading a module does."""

    bin: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    broken: str | None = None  # why it refuses to load


def local_stack(site: Site) -> tuple[dict[str, Software], Path]:
    """Every Python module is the local worker environment, on an MPI that the site's launcher can start."""
    local = load_site("local")
    local = local.model_copy(update={"mpi": local.mpi.model_copy(update={"family": site.mpi.family})})
    plan = resolve(Request(workload="mnist"), local, places.scheduler_named(local.scheduler))
    environment = build_environment(plan, {"HPCFLOW_CACHE_DIR": str(cache_folder()), "HPCFLOW_ENVIRONMENT": ""})
    python = Software(environment / "bin", {"HPCFLOW_ENVIRONMENT": str(environment)})
    return {name: python for name in python_modules(site) if name}, environment


def real_stacks(site: Site) -> tuple[dict[str, Software], Path]:
    """The site's own versions, as CPU wheels and without Horovod. Returns the modules, and the MPI's folder."""
    mpi = _once(
        f"mpi-{site.mpi.family}", lambda path: _uv("pip", "install", "--system", "--prefix", path, mpi_wheel(site.mpi))
    )
    modules: dict[str, Software] = {}
    inside = {stack.python_module: version for version, stack in site.stacks.items() if stack.build != "wheel"}
    for name, python in python_modules(site).items():
        try:
            if name:
                modules[name] = Software(_python(str(python), inside.get(name)))
        except HpcflowError as failure:
            message = f"the module {name} will not load: {failure.finding.message}"
            _log.warning("%s", warning("sandbox", message, failure.finding.fix))
            modules[str(name)] = Software(broken=failure.finding.message)
    return modules, mpi


def _python(python: str, tensorflow: str | None) -> Path:
    def build(path: Path) -> None:
        _uv("venv", "--no-project", "--python", _interpreter(python), path)
        if tensorflow:
            _uv(*uv_install(python), "--python", path, *tensorflow_requirements(tensorflow, gpus=False))

    return _once(f"python{python}" + (f"-tensorflow{tensorflow}" if tensorflow else ""), build) / "bin"


def _interpreter(version: str) -> str:
    """uv has no Python older than 3.8 to download, and does not see those that pyenv has not activated."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    if found := sorted(pyenv.glob(f"versions/{version}.*/bin/python")):
        return str(found[-1])
    return version


def _once(name: str, build: Callable[[Path], None]) -> Path:
    path = cache_folder() / "sandbox" / "software" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not (path / "ready").exists():
            _log.info("Installing %s for the sandbox, once.", name)
            shutil.rmtree(path, ignore_errors=True)
            build(path)
            (path / "ready").touch()
    return path


def _uv(*arguments: str | Path) -> None:
    result = subprocess.run([find_uv_bin(), "--quiet", *arguments], capture_output=True, errors="replace")
    if result.returncode:
        fix = "check the network; for an old Python, put it on the PATH (python3.6, say) or install it with pyenv"
        raise HpcflowError("sandbox", f"uv failed: {' '.join(result.stderr.split())[-400:]}", fix)
