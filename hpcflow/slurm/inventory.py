"""What a live cluster says of itself. Only text is read: --json differs between releases, and may be absent."""

import getpass
import re
from dataclasses import dataclass
from datetime import timedelta

from hpcflow.slurm import commands
from hpcflow.slurm.times import parse_time


@dataclass(frozen=True)
class Node:
    name: str
    cores: int
    threads_per_core: int
    memory_mib: int
    gpus: tuple[tuple[str | None, int], ...]  # each type with its count
    features: tuple[str, ...]
    partitions: tuple[str, ...]
    processor: str | None = None  # such as x86_64


@dataclass(frozen=True)
class Partition:
    name: str
    default: bool
    hidden: bool
    max_time: timedelta | None
    min_nodes: int
    max_nodes: int | None
    closed: str | None  # why this user's jobs would not start in it
    memory: tuple[str, int] | None = None  # what a job gets unasked, if it has a rule of its own: CPU or Node, and MiB


@dataclass(frozen=True)
class Inventory:
    settings: dict[str, str]
    nodes: list[Node]
    partitions: list[Partition]
    accounts: list[str] | None  # None without accounting
    default_account: str | None
    mpi_plugins: list[str]


def take(through: commands.Caller | None = None) -> Inventory:
    """`through` asks another machine than this one."""
    call = through or commands.call

    def answer(*command: str) -> str:
        result = call(list(command))
        if result.returncode:
            raise commands.ControllerError(f"Slurm's controller did not answer: {' '.join(result.stderr.split())}")
        return result.stdout

    def listed(*words: str) -> list[list[str]]:
        """Empty where there is no accounting."""
        result = call(["env", "sacctmgr", "--noheader", "--parsable2", "show", *words])
        return [] if result.returncode else [line.split("|") for line in result.stdout.splitlines() if line]

    settings = dict(re.findall(r"(?m)^(\w+) *= *(.*?) *$", answer("scontrol", "show", "config")))
    user = f"user={answer('id', '-un').strip() if through else getpass.getuser()}"
    accounts = sorted({row[0] for row in listed("assoc", user, "format=Account")}) or None
    default = next((row[0] for row in listed("user", user.replace("user=", "name="), "format=DefaultAccount")), None)
    limits = {row[0]: row[1:] for row in listed("qos", "format=Name,MaxWall,MaxTRES")}
    said = call(["srun", "--mpi=list"])
    plugins = re.findall(r"(?m)^(?:srun:)?\s*(\w+)\s*$", said.stdout + said.stderr)
    plugins += re.findall(r"\bpmix_v\d+", said.stdout + said.stderr)
    return Inventory(
        settings,
        [node(fields) for fields in records(answer("scontrol", "--oneliner", "show", "nodes"), "NodeName")],
        [
            partition(fields, accounts, limits)
            for fields in records(answer("scontrol", "--oneliner", "--all", "show", "partitions"), "PartitionName")
        ],
        accounts,
        default or None,
        list(dict.fromkeys(plugins)),
    )


def records(text: str, first_key: str) -> list[dict[str, str]]:
    """Free text, such as a node's Reason, comes after the fields that matter, so a key's first value counts."""
    lines = (line for line in text.splitlines() if line.startswith(f"{first_key}="))
    return [dict(reversed(re.findall(r"(?:^| )([A-Za-z]+)=(\S*)", line))) for line in lines]


def _names(text: str | None) -> tuple[str, ...]:
    return () if text in (None, "", "(null)", "N/A") else tuple(str(text).split(","))


def _count(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0


def node(fields: dict[str, str]) -> Node:
    total = _count(fields.get("CPUTot"))
    # Some sites have Slurm count cores even though they have several threads.
    threads = _count(fields.get("ThreadsPerCore")) or 1
    threads = 1 if total == _count(fields.get("Sockets")) * _count(fields.get("CoresPerSocket")) else threads
    gpus: dict[str | None, int] = {}
    for resource in _names(re.sub(r"\(.*?\)", "", fields.get("Gres", ""))):  # Without socket lists, such as (S:0,1).
        name, *rest = (part for part in resource.split(":") if part != "no_consume")
        if name == "gpu":
            count = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
            kind = rest[0] if rest else None
            gpus[kind] = gpus.get(kind, 0) + count
    return Node(
        name=fields["NodeName"],
        cores=max(1, (_count(fields.get("CPUEfctv")) or total) // threads),
        threads_per_core=threads,
        memory_mib=max(1, _count(fields.get("RealMemory")) - _count(fields.get("MemSpecLimit"))),
        gpus=tuple((kind, count) for kind, count in gpus.items() if count),
        features=_names(fields.get("AvailableFeatures")),
        partitions=_names(fields.get("Partitions")),
        processor=fields.get("Arch"),
    )


def partition(fields: dict[str, str], accounts: list[str] | None, qos_limits: dict[str, list[str]]) -> Partition:
    """The limits of its QOS count as its own."""
    wall, sizes = qos_limits.get(fields.get("QoS", ""), ["", ""])
    times = [
        parse_time(text) for text in (fields.get("MaxTime", ""), wall) if re.fullmatch(r"[\d:-]*[1-9][\d:-]*", text)
    ]
    counts = [fields.get("MaxNodes", ""), *re.findall(r"\bnode=(\d+)", sizes)]
    allowed, denied = set(_names(fields.get("AllowAccounts", "ALL"))), set(_names(fields.get("DenyAccounts")))
    open_to = [name for name in accounts or [] if name not in denied and allowed & {"ALL", name}]
    reasons = {
        f"it is {fields.get('State')}": fields.get("State", "UP") != "UP",
        "it is for root": fields.get("RootOnly") == "YES",
        "it needs a reservation": fields.get("ReqResv") == "YES",
        "it is for certain accounts": not open_to and (accounts is not None or "ALL" not in allowed),
        "it is for certain groups": fields.get("AllowGroups", "ALL") != "ALL" and fields.get("Default") != "YES",
    }
    return Partition(
        name=fields["PartitionName"],
        default=fields.get("Default") == "YES",
        hidden=fields.get("Hidden") == "YES",
        max_time=min(times, default=None),
        min_nodes=max(1, _count(fields.get("MinNodes"))),
        max_nodes=min(filter(None, map(_count, counts)), default=None),
        closed=next((reason for reason, holds in reasons.items() if holds), None),
        memory=default_memory(fields),
    )


def default_memory(fields: dict[str, str]) -> tuple[str, int] | None:
    """Of a partition's fields, or of the cluster's settings. UNLIMITED and 0 set no rule."""
    return next(((per, mib) for per in ("CPU", "Node") if (mib := _count(fields.get(f"DefMemPer{per}")))), None)


def ask_gpus(partition: Partition, options: list[str], wait_seconds: int) -> tuple[str, str] | str:
    """A short job's node and what its nvidia-smi said, or else why there was no job."""
    script = 'echo "node=$SLURMD_NODENAME"; nvidia-smi --query-gpu=name,driver_version --format=csv,noheader'
    size = [f"--partition={partition.name}", f"--nodes={partition.min_nodes}", "--ntasks-per-node=1", "--time=2"]
    command = ["srun", "--job-name=hpcflow-probe", f"--immediate={wait_seconds}", *size, *options, "sh", "-c", script]
    result = commands.call(command, seconds=wait_seconds + 180)
    where = re.search(r"(?m)^node=(\S+)", result.stdout)
    return (where[1], result.stdout) if where else " ".join(result.stderr.split())[-300:]
