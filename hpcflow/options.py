"""What the user asks for. Each option is declared here alone; the CLI, the API and config files all read this."""

import os
import re
import unicodedata
from datetime import timedelta
from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from hpcflow import secrets
from hpcflow.kinds import EngineName
from hpcflow.sites.schema import Module, Name
from hpcflow.slurm import option_values
from hpcflow.slurm.times import format_time, parse_seconds, parse_time

MOST_PER_NODE = 1024
# What `resume` may change.
RESOURCES = (
    "nodes",
    "gpus_per_node",
    "gpu_type",
    "workers_per_node",
    "cpus_per_task",
    "time",
    "account",
    "partition",
    "mem",
    "max_requeues",
    "resumable",
    "stall_limit",
    "allow_cpu",
)


def _variable(text: str) -> str:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name) or "\0" in value:
        raise ValueError("give NAME=VALUE or NAME. The name can contain only letters, digits and _")
    if equals and secrets.is_secret(name, value):
        danger = f"{name} looks like a secret, and would be stored in job.txt"
        raise ValueError(f"{danger}. Export it in your shell, and give only {name}")
    return text


def _sbatch_option(text: str) -> str:
    match = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:[= ](.*))?", text.strip())
    if not (match and is_one_line(text)):
        raise ValueError(f"{text!r} is not one long option of sbatch, such as qos=high or exclusive")
    return f"{match[1]}={match[2]}" if match[2] else match[1]


def _destination(text: str) -> str:
    # It reaches ssh's command line, and a remote shell of any kind.
    if not re.fullmatch(r"\w[\w.@+-]*(:(~/|/)?\w[\w./+-]*)?", text, re.ASCII):
        raise ValueError(f"{text!r} is not HOST, USER@HOST or HOST:FOLDER. Put ports and jump hosts in ~/.ssh/config")
    return text


class Topic(Enum):
    """The headings under which `--help` and the reference show the options, in order."""

    PLACE = "Where the job runs"
    SIZE = "Nodes, GPUs and memory"
    TRAINING = "Training on many workers"
    TIME = "Time limits and restarts"
    CODE = "Your code"
    SOFTWARE = "Packages and modules"
    SLURM = "Other Slurm settings"
    CHECKS = "Overriding checks"


def _option(topic: Topic, text: str, default: object = None) -> Any:
    return Field(default=default, title=topic.value, description=text)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    cluster: Annotated[str, Field(min_length=1)] | None = _option(
        Topic.PLACE,
        "The name of a cluster or cloud, or the path of a site file. Default: the cluster that you are logged in to, "
        "or else `local` (this computer).",
    )
    nodes: Annotated[int, Field(ge=1, le=100_000)] | None = _option(Topic.SIZE, "The number of nodes. Default: 1.")
    gpus_per_node: Annotated[int, Field(ge=0, le=MOST_PER_NODE)] | None = _option(
        Topic.SIZE,
        "The number of GPUs on each node. You can add their type, as in `a100:2`. Give 0 to train on CPUs. Default: "
        "one for each worker if you give `--workers-per-node`, or else all GPUs of the node.",
    )
    gpu_type: Name | None = _option(Topic.SIZE, "The type in `gpus_per_node`. It has no flag of its own.")
    workers_per_node: Annotated[int, Field(ge=1, le=MOST_PER_NODE)] | None = _option(
        Topic.SIZE, "The number of training processes on each node. Default: one for each GPU, or 1 without GPUs."
    )
    cpus_per_task: Annotated[int, Field(ge=1, le=MOST_PER_NODE)] | None = _option(
        Topic.SIZE,
        "The number of CPUs for each worker. Default: the CPUs of a node divided by its GPUs, or 4 for a small job "
        "without GPUs.",
    )
    time: str | None = _option(
        Topic.TIME,
        "The time limit. Write it as for sbatch (`30`, `01:30:00`, `2-00:00:00`), or as `90m`, `4h` or `2d`. Default: "
        "set in the site file.",
    )
    account: str | None = _option(Topic.PLACE, "The Slurm account (project) that pays for the job.")
    partition: str | None = _option(
        Topic.PLACE,
        "The Slurm partition, or several separated by commas. Default: the first partition that fits the job.",
    )
    job_name: str | None = _option(Topic.SLURM, "The name of the job. Default: the name of the script or workload.")
    tensorflow: str | None = _option(
        Topic.SOFTWARE,
        "The version of TensorFlow. If the site file does not list this version, hpcflow installs it on top of the "
        "cluster's modules. Default: set in the site file.",
    )
    cuda: str | None = _option(
        Topic.SOFTWARE,
        "The version of CUDA. It must be one that the site file lists. Default: the version that works with your "
        "TensorFlow.",
    )
    engine: EngineName | None = _option(
        Topic.TRAINING,
        "The library that distributes the training. With `tf` and no `--tensorflow`, you get the newest TensorFlow. "
        "Default: chosen to suit your code. It is `none` for code that is not distributed, and `horovod` for a "
        "built-in workload if Horovod works there.",
    )
    mem: Annotated[str, AfterValidator(option_values.size)] | None = _option(
        Topic.SIZE, "The memory for each node, such as `64G`."
    )
    module: tuple[Module, ...] = _option(
        Topic.SOFTWARE, "An extra module to load. You can repeat this option.", default=()
    )
    env: tuple[Annotated[str, AfterValidator(_variable)], ...] = _option(
        Topic.CODE,
        "Set an environment variable in the job, as `NAME=VALUE`. Each node replaces `'$TMPDIR'` in the value with "
        "its own folder. With only `NAME`, the job gets your current value, and hpcflow does not store it. You can "
        "repeat this option.",
        default=(),
    )
    project: str | None = _option(
        Topic.CODE,
        "The folder of code that hpcflow copies into the run folder. Default: the nearest folder above that contains "
        "`hpcflow.toml`, `pyproject.toml`, `setup.py` or `.git`.",
    )
    include: tuple[str, ...] = _option(
        Topic.CODE,
        "Also copy this file, folder or pattern, which hpcflow would otherwise leave out. You can repeat this option.",
        default=(),
    )
    requirements: str | None = _option(
        Topic.SOFTWARE, "Install the packages in this `requirements.txt`, `pyproject.toml` or `environment.yml`."
    )
    venv: str | None = _option(Topic.SOFTWARE, "Use your own virtual environment. hpcflow then does not build one.")
    conda: str | None = _option(Topic.SOFTWARE, "Use your own conda environment. Give its name or its path.")
    image: str | None = _option(
        Topic.SOFTWARE, "Run the workers in this container image. Give its name in a registry, or a `.sif` file."
    )
    mail_user: str | None = _option(Topic.SLURM, "The address to which Slurm sends email about the job.")
    mail_type: Annotated[str, AfterValidator(option_values.mail_events)] | None = _option(
        Topic.SLURM,
        "When Slurm sends email: `BEGIN`, `END`, `FAIL`, `ALL` and so on, separated by commas. Default: `END,FAIL` if "
        "you give `--mail-user`.",
    )
    sbatch: tuple[Annotated[str, AfterValidator(_sbatch_option)], ...] = _option(
        Topic.SLURM,
        "Any other long option of sbatch, as in `--sbatch qos=high` or `--sbatch exclusive`. You can repeat this "
        "option.",
        default=(),
    )
    max_requeues: Annotated[int, Field(ge=0, le=1000)] | None = _option(
        Topic.TIME, "How many times the job can return to the queue after a time limit or preemption. Default: 10."
    )
    distribute: bool = _option(
        Topic.TRAINING,
        "Train one model on all the workers, with a Keras script that was written for one GPU.",
        default=False,
    )
    resumable: bool = _option(
        Topic.TIME,
        "Requeue the job when it reaches its time limit. hpcflow saves and restores any Keras `fit`. Use this only if "
        "it is safe to start your code again.",
        default=False,
    )
    stall_limit: str | None = _option(
        Topic.TIME, "End the job if it makes no progress for this long. Write it like `--time`, or in seconds as `90s`."
    )
    via: Literal["submitit", "sbatch"] | None = _option(
        Topic.SLURM,
        "How hpcflow submits the job to Slurm. Default: `submitit`, or `sbatch` for a large job that copies its "
        "environment to its nodes.",
    )
    ssh: Annotated[str, AfterValidator(_destination)] | None = _option(
        Topic.PLACE,
        "Submit from this computer through a login node. Give `HOST` or `USER@HOST`, as for ssh. Add `:FOLDER` to "
        "choose where the runs are stored on the cluster.",
    )
    allow_cpu: bool = _option(
        Topic.CHECKS, "Train on CPUs if you asked for GPUs but TensorFlow finds none.", default=False
    )
    force: bool = _option(
        Topic.CHECKS,
        "Continue even if a check says that the job cannot work, for example because the versions of TensorFlow and "
        "CUDA do not match.",
        default=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _as_sbatch_spells_gpus(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = option_values.without_gres(values)
        gpus = values.get("gpus_per_node")
        if isinstance(gpus, str) and not re.fullmatch(r"\s*-?[0-9]+\s*", gpus):
            match = re.fullmatch(r"(?:gpu:)?(?:([^:\s]+):)?([0-9]+)", gpus.strip())
            if not match:
                raise ValueError(f"gpus_per_node: {gpus!r} is not a number, or a type and a number such as a100:2")
            return values | {"gpu_type": match[1], "gpus_per_node": match[2]}
        return values if gpus is None else {"gpu_type": None} | values

    @field_validator("time", mode="before")
    @classmethod
    def _time_limit(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = format_time(value) if isinstance(value, timedelta) else str(value).strip()
        parse_time(text)
        return text

    @field_validator("stall_limit", mode="before")
    @classmethod
    def _stall_limit(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = f"{value.total_seconds():.0f}s" if isinstance(value, timedelta) else str(value).strip()
        parse_seconds(text)
        return text

    @field_validator("module", "env", "sbatch", "include", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return [name if text is None else f"{name}={text}" for name, text in value.items()]
        values = [value] if isinstance(value, str) else value
        return (
            [os.fspath(one) if isinstance(one, os.PathLike) else one for one in values]
            if isinstance(values, list)
            else values
        )

    @field_validator("account", "partition", "job_name", "mail_user")
    @classmethod
    def _fits_a_directive(cls, text: str | None) -> str | None:
        if text is not None and not (text.strip() and len(text) <= 128 and is_one_line(text)):
            raise ValueError(f"{text[:140]!r} must be one line of 1 to 128 printable characters")
        return text


def memory_mib(size: str) -> float:
    return float(int(size.rstrip("KMGT")) * 1024.0 ** {"K": -1, "G": 1, "T": 2}.get(size[-1], 0))


def is_one_line(text: str) -> bool:
    return not any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text)
