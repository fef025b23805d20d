"""Makes the sandbox's nodes separate hosts, on a network that leads nowhere else.

The keeper is the host `login`. The user's command stays on this machine, so that it can download, and only Slurm's
programs are run in `login`. Nothing listens on this machine's own network.
"""

import ipaddress
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from hpcflow.sandbox.machine import program

LOGIN = "login"
UNSHARE = ("unshare", "--net", "--uts", "--mount")
_NETWORK = ipaddress.ip_network("198.18.0.0/16")  # reserved for test beds
_CLIENTS = ("sbatch", "srun", "salloc", "sattach", "sbcast", "squeue", "scancel", "scontrol", "sinfo", "sstat", "sacct")


def obstacle() -> str | None:
    """Why hosts cannot be made here."""
    if os.geteuid() != 0:
        return "that needs root"
    if missing := [name for name in ("ip", "unshare", "nsenter", "hostname", "mount") if not program(name)]:
        return f"{missing[0]} is not installed"
    trial = (
        f"{program('ip')} link add br0 type bridge && {program('ip')} link add type veth && mount -t tmpfs x /dev/shm"
    )
    result = subprocess.run([*UNSHARE, "sh", "-c", trial], capture_output=True, errors="replace")
    return f"this machine refused: {' '.join(result.stderr.split())}" if result.returncode else None


def name_of(node: str) -> str:
    return re.sub(r"[^a-z\d]+", "-", node.lower())


def address_of(number: int) -> str:
    """The login host is 0, and the nodes count from 1."""
    return str(_NETWORK[number + 1])


def separate(folder: Path) -> bool:
    return (folder / "hosts").exists()


def prepare(folder: Path, nodes: list[str], shared: list[Path]) -> Path:
    """Returns a folder for the PATH. Of /tmp, all hosts see only what holds one of the `shared` paths."""
    lines = [f"{address_of(number)} {name_of(name)}" for number, name in enumerate([LOGIN, *nodes])]
    (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
    parts = (path.resolve().parts for path in [folder, Path(sys.prefix), Path(__file__), *shared] if path.exists())
    (folder / "shared").write_text("\0".join({part[2] for part in parts if len(part) > 2 and part[1] == "tmp"}))
    clients = folder / "clients"
    clients.mkdir()
    inside = shlex.quote(f'mount --bind {folder}/hosts /etc/hosts && exec "$@"')
    for name, real in ((name, shutil.which(name)) for name in _CLIENTS):
        if real:
            itself = f'{shlex.quote(real)} "$@"'
            (clients / name).write_text(
                "#!/bin/bash\n"  # dash would drop the exported `module` function.
                f"[ -e {folder}/tmp/this-machine ] || exec {itself}\n"
                f"read -r login < {folder}/login.pid || exit\n"
                f'exec nsenter --target "$login" --net --uts unshare --mount bash -c {inside} - {itself}\n'
            )
            (clients / name).chmod(0o755)
    (folder / "tmp" / "this-machine").touch()  # Every host mounts something over it.
    return clients


def _script(*lines: str) -> list[str]:
    return ["sh", "-ec", "\n".join(["PATH=$PATH:/usr/sbin:/sbin", *lines]), "sh"]


def become_login(folder: Path) -> None:
    """For the keeper, which was started under UNSHARE."""
    lines = [
        f"hostname {LOGIN}",
        f"mount --bind {folder}/hosts /etc/hosts",
        f"mount -t tmpfs none {folder}/tmp",
        "ip link set lo up",
        "ip link add eth0 type bridge",
        f"ip address add {address_of(0)}/{_NETWORK.prefixlen} dev eth0",
        "ip link set eth0 up",
    ]
    subprocess.run(_script(*lines), check=True)
    (folder / "login.pid").write_text(f"{os.getpid()}\n")


def on_node(folder: Path, node: str, number: int) -> list[str]:
    """Words for the keeper to put before a command, for it to run on a new host."""
    own = folder / "tmp"
    lines = [
        f"hostname {name_of(node)}",
        "ip link set lo up",
        f"ip link add eth0 type veth peer name node{number} netns {os.getpid()}",
        f"nsenter --target {os.getpid()} --net ip link set node{number} master eth0 up",
        f"ip address add {address_of(number)}/{_NETWORK.prefixlen} dev eth0",
        "ip link set eth0 up",
        "mount -t tmpfs none /dev/shm",
        f"mount -t tmpfs none {own}",
        f"mkdir -p -m 1777 {own}/{node} {own}/.root {folder}/disks/{node}",
        f"mount --bind {folder}/disks/{node} {own}/.root",  # Its /tmp is on a disk, as on most clusters.
    ]
    for name in (folder / "shared").read_text().split("\0"):
        source, target = shlex.quote(f"/tmp/{name}"), shlex.quote(f"{own}/.root/{name}")
        lines += [
            f"{'mkdir' if os.path.isdir(f'/tmp/{name}') else 'touch'} {target}",
            f"mount --rbind {source} {target}",
        ]
    return [*UNSHARE, "--ipc", *_script(*lines, f"mount --rbind {own}/.root /tmp", 'exec "$@"')]
