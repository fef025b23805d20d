"""Starts a sandbox, and clears it away."""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hpcflow.compat.recipes import MPICH_WHEEL_UNDER_SRUN
from hpcflow.findings import HpcflowError, InputError, warning
from hpcflow.places.transports.here import cache_folder
from hpcflow.sandbox import machine, modules, proctrack, slurm_config, software
from hpcflow.sites.loader import load_site, site_file, site_files
from hpcflow.sites.schema import Site
from hpcflow.worker.format import records

_log = logging.getLogger("hpcflow")
_START_SECONDS = 60
# Anything that could lead to a real controller, or to real modules.
_FOREIGN = ("SLURM", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SCANCEL_", "SINFO_", "SCONTROL_", "SACCT_", "PMI")
_FOREIGN_MODULES = ("MODULE", "LMOD_", "__LMOD_", "_ModuleTable", "LOADEDMODULES", "_LMFILES_", "BASH_FUNC_m")
_OPEN_MPI_ON_LOOPBACK = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "PRTE_MCA_oob_tcp_if_include": "lo",
    "PMIX_MCA_psec": "native",
}


@contextlib.contextmanager
def sandbox(
    cluster: str, nodes_per_type: int = 2, real_stacks: bool = False, trains: bool = True
) -> Iterator[dict[str, str]]:
    """Yields the environment variables of a process inside the sandbox. Unless it `trains`, all modules are empty."""
    site = load_site(cluster)
    if site.scheduler != "slurm":
        raise InputError("sandbox", f"the site {site.name} has no Slurm to rehearse", "try --cluster owens")
    machine.check()
    if machine.lacks_pmix_for(site):
        message = f"{site.title} starts tasks with PMIx, whose library is not installed here, so srun will fail"
        fix = "on Debian or Ubuntu: sudo apt-get install --no-install-recommends libpmix-dev"
        _log.warning("%s", warning("sandbox", message, fix))
    behind, mpi = (software.real_stacks if real_stacks else software.local_stack)(site) if trains else ({}, Path("/"))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN + _FOREIGN_MODULES)}
    variables.pop("BASH_ENV", None)  # Lmod's would define `module` anew.
    variables |= load_site("local").variables | _OPEN_MPI_ON_LOOPBACK | MPICH_WHEEL_UNDER_SRUN
    if site.mpi.modules:
        behind[site.mpi.modules[-1]] = software.Software(mpi / "bin")
    else:
        variables["PATH"] = f"{mpi / 'bin'}:{variables.get('PATH', os.defpath)}"
    if not real_stacks and not all(stack.python_module for stack in site.stacks.values()):
        variables["HPCFLOW_ENVIRONMENT"] = str(mpi)

    # Not in $TMPDIR: the paths of sockets must be short, and slurm.conf has no way to quote.
    folder = Path(tempfile.mkdtemp(prefix="hpcflow-", dir="/tmp"))
    try:
        signals = proctrack.prepare(folder)
        slurm_config.write(folder, site, nodes_per_type, signals.plugin)
        variables |= modules.write(folder / "modules", site.all_modules, behind)
        variables |= {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "SQUEUE_ALL": "1",  # The partition that stands in for a site's own routing is hidden.
            "HPCFLOW_ALLOW_CPU": "1",
            "HPCFLOW_CLUSTER": cluster if cluster.lower() in site_files() else str(site_file(cluster).absolute()),
            "PATH": _with_this_hpcflow(variables.get("PATH", os.defpath), folder),
            # What is built over pretend modules must never be taken for the real cluster's.
            "HPCFLOW_CACHE_DIR": str(cache_folder() / "sandbox" if real_stacks else cache_folder()),
        }
        nodes = slurm_config.nodes_in(folder)
        with _daemons(folder, nodes, variables):
            _log.info("%s\n  %s", _what_is_pretend(site, len(nodes), real_stacks), signals.in_words)
            yield variables
            if left := _ask(["squeue", "--noheader", "--states=PENDING,RUNNING", "--format=%i"], variables).split():
                message = f"job {', '.join(left)} had not finished, and ends with the sandbox"
                _log.warning("%s", warning("sandbox", message, "add --wait to hpcflow run or sbatch"))
    finally:
        proctrack.clear(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _with_this_hpcflow(path: str, folder: Path) -> str:
    """`.venv/bin/hpcflow sandbox -- hpcflow ...` should work with no environment activated."""
    command = Path(sys.executable).with_name("hpcflow")
    if shutil.which("hpcflow", path=path) or not command.exists():
        return path
    (folder / "bin").mkdir()
    (folder / "bin" / "hpcflow").symlink_to(command)
    return f"{path}:{folder / 'bin'}"


@contextlib.contextmanager
def _daemons(folder: Path, nodes: list[str], variables: dict[str, str]) -> Iterator[None]:
    command = [sys.executable, "-m", "hpcflow.sandbox.keeper", str(folder), *nodes]
    # Leaving the block closes the keeper's input and waits for it.
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, start_new_session=True) as keeper:
        deadline = time.monotonic() + _START_SECONDS
        ready = {f"{node}=idle" for node in nodes}
        while set(_ask(["sinfo", "--noheader", "--Node", "--format=%N=%t"], variables).split()) != ready:
            if time.monotonic() > deadline or keeper.poll() is not None:
                said = records.last_lines(folder / "daemons.log", 8)
                raise HpcflowError("sandbox", f"Slurm did not start. Its last words:\n{said}", "correct what they name")
            time.sleep(0.1)
        yield


def _ask(command: list[str], variables: dict[str, str]) -> str:
    try:
        return subprocess.run(command, env=variables, capture_output=True, errors="replace", timeout=5).stdout
    except subprocess.TimeoutExpired:
        return ""


def _what_is_pretend(site: Site, nodes: int, real_stacks: bool) -> str:
    python = "the site's versions, as CPU wheels" if real_stacks else "hpcflow's local TensorFlow, whatever their names"
    return (
        f"Sandbox: a real Slurm and Lmod with {nodes} nodes, shaped like {site.title}.\n"
        "  Pretend: every node is this machine, its cores and GPUs are only numbers, and CUDA modules are empty,\n"
        "  so HPCFLOW_ALLOW_CPU=1 is set. Accounts are not checked. MPI comes from a wheel.\n"
        f"  Behind the Python modules: {python}."
    )
