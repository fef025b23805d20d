"""What the sandbox needs of the machine that it runs on."""

import contextlib
import ipaddress
import os
import shutil
import socket
import sys
from pathlib import Path

from hpcflow.findings import HpcflowError
from hpcflow.sites.schema import PLUGIN_OF_FAMILY, Site

LMOD = Path("/usr/share/lmod/lmod")
_PMIX = Path("/usr/lib/x86_64-linux-gnu/pmix2/lib/libpmix.so")  # Debian's Slurm loads this, yet does not depend on it.
_PACKAGES = {
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "munged": "munge",
    str(LMOD / "libexec" / "lmod"): "lmod",
}


def program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))


def missing_packages() -> list[str]:
    return [package for name, package in _PACKAGES.items() if not program(name)]


def lacks_pmix_for(site: Site) -> bool:
    plugin = PLUGIN_OF_FAMILY[site.mpi.family] if site.mpi.pmi == "default" else site.mpi.pmi or ""
    return plugin.startswith("pmix") and not _PMIX.exists()


def check() -> None:
    if sys.platform != "linux":
        raise HpcflowError("sandbox", "the sandbox needs Linux", "use Debian or Ubuntu, in WSL or a virtual machine")
    if missing := " ".join(missing_packages()):
        raise HpcflowError(
            "sandbox",
            f"the sandbox runs a real Slurm, and these packages are not installed: {missing}",
            f"on Debian or Ubuntu: sudo apt-get install --no-install-recommends {missing}",
        )


def loopback_address() -> str:
    """Slurm's daemons listen either everywhere, or on the address of the host's name."""
    host = socket.gethostname()
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(host)
        if ipaddress.ip_address(address).is_loopback:
            return address
    raise HpcflowError(
        "sandbox",
        f"this machine's name, {host}, does not resolve to a loopback address, so Slurm would listen on the network",
        f"put `127.0.1.1 {host}` first in /etc/hosts",
    )


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((loopback_address(), 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]
