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
from hpcflow.sandbox import driver, hosts, machine, modules, notice, proctrack, slurm_config, software, toolchains
from hpcflow.sandbox.installs import Software
from hpcflow.sites.loader import load_site, site_file, site_files
from hpcflow.sites.schema import Site
from hpcflow.worker.format import records

_log = logging.getLogger("hpcflow")
_START_SECONDS = 60
# Anything that could lead to a real controller, or to real modules.
_FOREIGN = ("SLURM", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SCANCEL_", "SINFO_", "SCONTROL_", "SACCT_", "PMI")
_FOREIGN_MODULES = ("MODULE", "LMOD_", "__LMOD_", "_ModuleTable", "LOADEDMODULES", "_LMFILES_", "BASH_FUNC_m")
_OPEN_MPI = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_mpi_yield_when_idle": "1",  # It believes in the pretend cores, and would spin on the few real ones.
    "PMIX_MCA_psec": "native",
}
_OPEN_MPI_ON_LOOPBACK = dict.fromkeys(
    ["OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include", "PRTE_MCA_oob_tcp_if_include"], "lo"
)
_OPEN_MPI_AS_ROOT = dict.fromkeys(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"], "1")


@contextlib.contextmanager
def sandbox(
    cluster: str, nodes_per_type: int = 2, real_stacks: bool = False, trains: bool = True, separate_hosts: bool = False
) -> Iterator[dict[str, str]]:
    """Yields the environment variables of a process inside the sandbox. Unless it `trains`, all modules are empty."""
    site = load_site(cluster)
    if site.scheduler != "slurm":
        raise InputError(
            "sandbox",
            f"the site {site.name} has no Slurm for the sandbox to simulate",
            "try --cluster owens",
        )
    separate = _check_machine(site, separate_hosts)
    nodes = slurm_config.nodes_of(site, nodes_per_type)
    variables = _own_variables(cluster, separate)
    # What is built over pretend modules must never be taken for the real cluster's.
    variables["HPCFLOW_CACHE_DIR"] = str(cache_folder() / "sandbox" if real_stacks else cache_folder())

    # Not in $TMPDIR: the paths of sockets must be short, and slurm.conf has no way to quote.
    folder = Path(tempfile.mkdtemp(prefix="hpcflow-", dir="/tmp"))
    try:
        with_driver = real_stacks and trains and toolchains.suits(site) and driver.install(folder, nodes)
        behind = _software(site, real_stacks, with_driver, variables) if trains else {}
        tracking = proctrack.prepare(folder, confine_devices=separate)
        slurm_config.write(folder, site, nodes_per_type, tracking, separate)
        hook = driver.hook_folder(folder) if with_driver else None
        variables |= modules.write(folder / "modules", site.all_modules, behind, hook)
        variables |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": _with_this_hpcflow(variables["PATH"], folder)}
        variables |= {} if with_driver else {"HPCFLOW_ALLOW_CPU": "1"}
        if separate:
            clients = hosts.prepare(folder, list(nodes), [Path.cwd(), Path.home(), cache_folder()])
            variables["PATH"] = f"{clients}:{variables['PATH']}"
        with _daemons(folder, slurm_config.nodes_in(folder), variables):
            real = behind if real_stacks else None
            _log.info("%s", notice.in_words(site, len(nodes), separate, tracking, with_driver, real))
            yield variables
            if left := _ask(["squeue", "--noheader", "--states=PENDING,RUNNING", "--format=%i"], variables).split():
                message = f"job {', '.join(left)} had not finished, and is stopped with the sandbox"
                _log.warning("%s", warning("sandbox", message, "add --wait to hpcflow run or sbatch"))
    finally:
        proctrack.clear(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _check_machine(site: Site, separate_hosts: bool) -> bool:
    """Returns whether the nodes are to be separate hosts."""
    machine.check()
    if machine.lacks_pmix_for(site):
        message = f"{site.title} starts tasks with PMIx, whose library is not installed here, so srun will fail"
        fix = "on Debian or Ubuntu: sudo apt-get install --no-install-recommends libpmix-dev"
        _log.warning("%s", warning("sandbox", message, fix))
    obstacle = hosts.obstacle() if separate_hosts else None
    if obstacle:
        message = f"the nodes cannot be separate hosts, because {obstacle}"
        _log.warning("%s", warning("sandbox", message, "run it as root, with iproute2 installed"))
    elif separate_hosts:
        return True
    machine.loopback_address()
    return False


def _own_variables(cluster: str, separate: bool) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN + _FOREIGN_MODULES)}
    variables.pop("BASH_ENV", None)  # Lmod's would define `module` anew.
    variables.setdefault("PATH", os.defpath)
    variables |= _OPEN_MPI | _OPEN_MPI_AS_ROOT | MPICH_WHEEL_UNDER_SRUN
    variables |= {} if separate else load_site("local").variables | _OPEN_MPI_ON_LOOPBACK
    if not separate:  # The nodes have no disks of their own, and a copy would stay in this machine's /tmp.
        variables.setdefault("HPCFLOW_NODE_DISK", "off")
    return variables | {
        "SQUEUE_ALL": "1",  # The partition that stands in for a site's own routing is hidden.
        "HPCFLOW_CLUSTER": cluster if cluster.lower() in site_files() else str(site_file(cluster).absolute()),
    }


def _software(site: Site, real_stacks: bool, with_driver: bool, variables: dict[str, str]) -> dict[str, Software]:
    """What is behind the modules. What no module stands for is added to `variables`."""
    behind, mpi = software.real_stacks(site, with_driver) if real_stacks else software.local_stack(site)
    if site.mpi.modules:
        behind.setdefault(site.mpi.modules[-1], Software(mpi / "bin", origin=f"the {site.mpi.family} wheel"))
    else:
        variables["PATH"] = f"{mpi / 'bin'}:{variables['PATH']}"
    if not real_stacks and not all(stack.python_module for stack in site.stacks.values()):
        variables["HPCFLOW_ENVIRONMENT"] = str(mpi)
    return behind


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
    command[:0] = hosts.UNSHARE if hosts.separate(folder) else ()
    # Leaving the block closes the keeper's input and waits for it.
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, start_new_session=True) as keeper:
        deadline = time.monotonic() + _START_SECONDS
        ready = {f"{node}=idle" for node in nodes}
        while set(_ask(["sinfo", "--noheader", "--Node", "--format=%N=%t"], variables).split()) != ready:
            if time.monotonic() > deadline or keeper.poll() is not None:
                said = records.last_lines(folder / "daemons.log", 8)
                raise HpcflowError(
                    "sandbox",
                    f"Slurm did not start. The end of its log:\n{said}",
                    "fix the problem that these lines name",
                )
            time.sleep(0.1)
        yield


def _ask(command: list[str], variables: dict[str, str]) -> str:
    try:
        return subprocess.run(command, env=variables, capture_output=True, errors="replace", timeout=5).stdout
    except subprocess.TimeoutExpired:
        return ""
