"""What the user asks for. Each option is declared here alone; the CLI, the API and config files all read this."""

import os
import re
import unicodedata
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from hpcflow import secrets
from hpcflow.kinds import EngineName
from hpcflow.sites.schema import Module, Name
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


_MAIL_EVENTS = "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND ARRAY_TASKS TIME_LIMIT TIME_LIMIT_80 TIME_LIMIT_90"


def _size(text: str) -> str:
    match = re.fullmatch(r"([0-9]{1,9})\s*([KMGT]?)(?:I?B)?", text.strip().upper())
    if not match:
        raise ValueError(f"{text!r} is not a whole size such as 64G or 1500M")
    return match[1] + match[2]  # A bare number is megabytes, which is seldom meant, and so is warned of.


def _variable(text: str) -> str:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name) or "\0" in value:
        raise ValueError("give NAME=VALUE or NAME, with a name of letters, digits and _")
    if equals and secrets.is_secret(name, value):
        raise ValueError(f"{name} looks like a secret, and would be stored in job.txt; export it, and give only {name}")
    return text


def _mail_events(text: str) -> str:
    events = [event.strip() for event in text.upper().split(",")]
    if not set(events) <= set(_MAIL_EVENTS.split()):
        raise ValueError(f"{text!r} is not a list of {', '.join(_MAIL_EVENTS.split())}")
    return ",".join(events)


def _sbatch_option(text: str) -> str:
    match = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:[= ](.*))?", text.strip())
    if not (match and is_one_line(text)):
        raise ValueError(f"{text!r} is not one long option, such as qos=high or exclusive")
    return f"{match[1]}={match[2]}" if match[2] else match[1]


def _destination(text: str) -> str:
    # It reaches ssh's command line, and a remote shell of any kind.
    if not re.fullmatch(r"\w[\w.@+-]*(:(~/|/)?\w[\w./+-]*)?", text, re.ASCII):
        raise ValueError(f"{text!r} is not HOST, USER@HOST or HOST:FOLDER; put ports and jumps in ~/.ssh/config")
    return text


def _without_gres(values: dict[str, Any]) -> dict[str, Any]:
    """`--sbatch gres=gpu:v100:1` is `--gpus-per-node v100:1`. Slurm would refuse the two together."""
    given = values.get("sbatch") or []
    options = [f"{name}={text}" if text else name for name, text in given.items()] if isinstance(given, dict) else given
    options = [options] if isinstance(options, str) else list(options) if isinstance(options, list | tuple) else []
    for place, option in enumerate(options):
        parts = re.sub(r"^(--)?gres[= ]", "", option).split(",") if re.match(r"(--)?gres[= ]", str(option)) else []
        for part in parts:
            if match := re.fullmatch(r"gpu(?::(?![0-9]+$)([^:]+))?(?::([0-9]+))?", part):
                count, before = match[2] or "1", values.get("gpus_per_node")
                if before is not None and str(before).rpartition(":")[2] != count:
                    raise ValueError(f"--sbatch gres={part} and --gpus-per-node {before} ask for different GPUs")
                others = ",".join(other for other in parts if other != part)
                options[place : place + 1] = [f"gres={others}"] if others else []
                return values | {
                    "sbatch": options,
                    "gpus_per_node": f"{match[1]}:{count}" if match[1] else before or count,
                }
    return values


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    cluster: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description="A site's name or TOML file. Default: this host's site, or else local.",
    )
    nodes: Annotated[int, Field(ge=1, le=100_000)] | None = Field(default=None, description="Default: 1.")
    gpus_per_node: Annotated[int, Field(ge=0, le=MOST_PER_NODE)] | None = Field(
        default=None,
        description="N, or TYPE:N as in a100:2. Default: one for each worker, or else all that a node has. "
        "0 trains on CPUs.",
    )
    gpu_type: Name | None = Field(default=None, description="No flag: it is the TYPE of gpus_per_node.")
    workers_per_node: Annotated[int, Field(ge=1, le=MOST_PER_NODE)] | None = Field(
        default=None, description="Default: one for each GPU, or else 1."
    )
    cpus_per_task: Annotated[int, Field(ge=1, le=MOST_PER_NODE)] | None = Field(
        default=None,
        description="CPUs for each worker. Default: its GPU's share of the node, or 4 for a small job without GPUs.",
    )
    time: str | None = Field(
        default=None, description="The time limit, as sbatch takes it (30, 01:30:00, 2-00:00:00) or as 90m, 4h, 2d."
    )
    account: str | None = Field(default=None, description="The project to charge.")
    partition: str | None = Field(
        default=None, description="One, or several with commas. Default: the first that fits."
    )
    job_name: str | None = Field(default=None, description="Default: the workload's name.")
    tensorflow: str | None = Field(
        default=None, description="Default: the site's. One that the site does not list is installed over its modules."
    )
    cuda: str | None = Field(
        default=None, description="One of the site's CUDA versions. Default: the one that fits the TensorFlow."
    )
    engine: EngineName | None = Field(
        default=None,
        description="What distributes the training. Default: none for code that is not distributed, and otherwise "
        "Horovod wherever it works. tf alone means the newest TensorFlow.",
    )
    mem: Annotated[str, AfterValidator(_size)] | None = Field(
        default=None, description="Memory for each node, such as 64G."
    )
    module: tuple[Module, ...] = Field(default=(), description="A further module to load. May be repeated.")
    env: tuple[Annotated[str, AfterValidator(_variable)], ...] = Field(
        default=(),
        description="NAME=VALUE sets a variable, and '$TMPDIR' in it is each node's own. "
        "A bare NAME passes yours on without storing it. May be repeated.",
    )
    project: str | None = Field(
        default=None,
        description="The folder that is copied. Default: the nearest above with hpcflow.toml, pyproject.toml, "
        "setup.py or .git.",
    )
    include: tuple[str, ...] = Field(
        default=(), description="A file, folder or pattern to copy that would be left out. May be repeated."
    )
    requirements: str | None = Field(
        default=None, description="The project's requirements.txt, pyproject.toml or environment.yml."
    )
    venv: str | None = Field(
        default=None, description="A virtual environment of your own, to use in place of building one."
    )
    conda: str | None = Field(default=None, description="A conda environment of your own, by name or path.")
    image: str | None = Field(
        default=None, description="A container image to run the workers in: a registry's name, or a .sif file."
    )
    mail_user: str | None = Field(default=None, description="Where Slurm is to send mail.")
    mail_type: Annotated[str, AfterValidator(_mail_events)] | None = Field(
        default=None,
        description="When: BEGIN, END, FAIL, ALL and so on, with commas. Default with --mail-user: END,FAIL.",
    )
    sbatch: tuple[Annotated[str, AfterValidator(_sbatch_option)], ...] = Field(
        default=(),
        description="Any other long option of sbatch, as in --sbatch qos=high or --sbatch exclusive. May be repeated.",
    )
    max_requeues: Annotated[int, Field(ge=0, le=1000)] | None = Field(
        default=None,
        description="How often the job may go back into the queue after a time limit or preemption. Default: 10.",
    )
    distribute: bool = Field(
        default=False,
        description="Train a Keras script that was written for one GPU on all the workers, as one model.",
    )
    resumable: bool = Field(
        default=False,
        description="The task may be started again: requeue it at its time limit, and save and restore any Keras fit.",
    )
    stall_limit: str | None = Field(
        default=None, description="End the job if it makes no progress for this long, written as for --time or as 90s."
    )
    via: Literal["submitit", "sbatch"] | None = Field(
        default=None, description="How to hand the job to Slurm. Default: submitit."
    )
    ssh: Annotated[str, AfterValidator(_destination)] | None = Field(
        default=None,
        description="Submit from here through this login host, as ssh takes it. "
        "HOST:FOLDER says where runs are kept there.",
    )
    allow_cpu: bool = Field(default=False, description="Train even if GPUs were asked for and TensorFlow sees none.")
    force: bool = Field(default=False, description="Go on even though the versions clash.")

    @model_validator(mode="before")
    @classmethod
    def _as_sbatch_spells_gpus(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = _without_gres(values)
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
            raise ValueError(f"{text[:140]!r} is not one line of 1 to 128 printable characters")
        return text


def memory_mib(size: str) -> float:
    return float(int(size.rstrip("KMGT")) * 1024.0 ** {"K": -1, "G": 1, "T": 2}.get(size[-1], 0))


def is_one_line(text: str) -> bool:
    return not any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text)
