"""A site -> slurm.conf and gres.conf."""

import os
import pwd
import random
import re
import socket
import stat
from pathlib import Path

from hpcflow.sandbox import driver, hosts, machine
from hpcflow.sandbox.proctrack import Tracking
from hpcflow.sites.schema import PLUGIN_OF_FAMILY, NodeType, Site
from hpcflow.slurm.times import format_time


def _node_names(site: Site, nodes_per_type: int) -> dict[str, list[str]]:
    counts = {kind: min(nodes_per_type, node.count or nodes_per_type) for kind, node in site.node_types.items()}
    return {kind: [f"{kind}-{number:02}" for number in range(1, count + 1)] for kind, count in counts.items()}


def nodes_of(site: Site, nodes_per_type: int) -> dict[str, NodeType]:
    return {name: site.node_types[kind] for kind, names in _node_names(site, nodes_per_type).items() for name in names}


def nodes_in(folder: Path) -> list[str]:
    return re.findall(r"(?m)^NodeName=(\S+)", (folder / "slurm.conf").read_text())


def write(folder: Path, site: Site, nodes_per_type: int, tracking: Tracking, separate: bool = False) -> None:
    names, nodes = _node_names(site, nodes_per_type), nodes_of(site, nodes_per_type)
    user = pwd.getpwuid(os.getuid()).pw_name
    if separate:
        places = [(hosts.name_of(name), hosts.address_of(n), 6817 + n) for n, name in enumerate([hosts.LOGIN, *nodes])]
    else:
        places = [("localhost", machine.loopback_address(), port) for port in machine.free_ports(1 + len(nodes))]
    _, address, port = places[0]
    settings = {
        "ClusterName": site.name.lower(),
        "SlurmctldHost": f"{hosts.LOGIN if separate else socket.gethostname().partition('.')[0]}({address})",
        "SlurmctldPort": port,
        # MPICH names shared memory after the job, so two sandboxes must not both have a job 1.
        "FirstJobId": random.randrange(1_000_000, 9_000_000),
        "SlurmUser": user,
        "SlurmdUser": user,
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        # A key of its own: no real controller would accept this cluster's messages.
        "AuthType": "auth/munge",
        "CredType": "cred/munge",
        "AuthInfo": f"socket={folder}/munge/socket,cred_expire=5",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool" / "%n",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd-%n.pid",
        "SlurmctldLogFile": folder / "slurmctld.log",
        "SlurmdLogFile": folder / "slurmd-%n.log",
        "TmpFS": folder / "tmp" / "%n",
        "ProctrackType": tracking.plugin,
        "TaskPlugin": "task/cgroup" if tracking.confines_devices else "task/none",
        "MailProg": "/bin/true",
        "MpiDefault": PLUGIN_OF_FAMILY[site.mpi.family] if site.mpi.pmi == "default" else "none",
        "SlurmdParameters": "config_overrides",  # Believe the site's cores and memory, not this machine's.
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "GresTypes": "gpu",
        "ReturnToService": 2,
        "EnforcePartLimits": "ALL",
        "KillWait": 20,
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "MaxArraySize": 1001,
        "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1",
    }
    settings |= {"TaskProlog": driver.prolog(folder)} if driver.prolog(folder).exists() else {}
    lines, gres = [f"{key}={value}" for key, value in settings.items()], []
    for (name, node), (host, address, port) in zip(nodes.items(), places[1:], strict=True):
        (folder / "spool" / name).mkdir(parents=True)
        (folder / "tmp" / name).mkdir(parents=True)
        lines.append(f"NodeName={name} NodeHostname={host} NodeAddr={address} Port={port} {_hardware(node)}")
        kind = f" Type={node.gres_type}" if node.gres_type else ""
        files = (_device(folder, index, tracking.confines_devices) for index in range(node.gpus))
        gres += [f"NodeName={name} Name=gpu{kind} File={file}" for file in files]
    (folder / "state").mkdir()
    (folder / "slurm.conf").write_text("\n".join([*lines, *_partitions(site, names), ""]))
    (folder / "gres.conf").write_text("\n".join([*gres, ""]))


def _hardware(node: NodeType) -> str:
    parts = [f"Sockets=1 CoresPerSocket={node.cores} ThreadsPerCore={node.threads_per_core}"]
    parts.append(f"RealMemory={node.memory_mib or 4096}")
    if node.gpus:
        # The weight keeps jobs without GPUs off these nodes while others are free.
        parts.append(f"Gres={':'.join(filter(None, ['gpu', node.gres_type, str(node.gpus)]))} Weight={1 + node.gpus}")
    if node.features:
        parts.append(f"Features={','.join(node.features)}")
    return " ".join(parts)


def _device(folder: Path, index: int, real: bool) -> Path:
    """Slurm wants a device file of its own for each GPU. A cgroup can deny only a `real` one."""
    path = folder / f"gpu{index}"
    if path.exists():
        return path
    if real:  # No driver has this major number, which Linux keeps for experiments.
        os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(60, index))
    else:
        path.symlink_to(os.devnull)
    return path


def _partitions(site: Site, names: dict[str, list[str]]) -> list[str]:
    automatic = {name: partition for name, partition in site.partitions.items() if partition.automatic}
    default = site.defaults.partition or next(iter(automatic))
    lines = []
    if site.routes_jobs and not site.defaults.partition:
        # In place of the site's own routing, one partition takes the jobs that name none.
        default = "routed"
        limits = [partition.max_time for partition in automatic.values()]
        nodes = {
            node: None for partition in automatic.values() for kind in partition.node_types for node in names[kind]
        }
        longest = format_time(max(filter(None, limits))) if all(limits) else "INFINITE"
        lines.append(f"PartitionName={default} Nodes={','.join(nodes)} MaxTime={longest} Default=YES Hidden=YES")
    for name, partition in site.partitions.items():
        members = ",".join(node for kind in partition.node_types for node in names[kind])
        lines.append(
            f"PartitionName={name} Nodes={members} MinNodes={partition.min_nodes} "
            f"MaxNodes={partition.max_nodes or 'UNLIMITED'} Default={'YES' if name == default else 'NO'} "
            f"MaxTime={format_time(partition.max_time) if partition.max_time else 'INFINITE'}"
        )
    return lines
