"""What the user asks for. Each option is declared here alone; the CLI, the API and config files all read this."""

import re
import unicodedata
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from hpcflow import secrets
from hpcflow.kinds import EngineName
from hpcflow.sites.schema import Module
from hpcflow.slurm.times import format_time, parse_seconds, parse_time

MOST_PER_NODE = 1024
# What `resume` may change.
RESOURCES = (
    "nodes",
    "gpus_per_node",
    "workers_per_node",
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
    return match[1] + (match[2] or "M")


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


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    cluster: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description="A site's name or TOML file. Default: this host's site, or else local.",
    )
    nodes: Annotated[int, Field(ge=1, le=100_000)] | None = Field(default=None, description="Default: 1.")
    gpus_per_node: Annotated[int, Field(ge=0, le=MOST_PER_NODE)] | None = Field(
        default=None, description="Default: one for each worker, or else all that a node has. 0 trains on CPUs."
    )
    workers_per_node: Annotated[int, Field(ge=1, le=MOST_PER_NODE)] | None = Field(
        default=None, description="Default: one for each GPU, or else 1."
    )
    time: str | None = Field(
        default=None, description="The time limit, as sbatch takes it (30, 01:30:00, 2-00:00:00) or as 90m, 4h, 2d."
    )
    account: str | None = Field(default=None, description="The project to charge.")
    partition: str | None = Field(default=None, description="Default: the first that fits.")
    job_name: str | None = Field(default=None, description="Default: the workload's name.")
    tensorflow: str | None = Field(
        default=None, description="Default: the site's. One that the site does not list is installed over its modules."
    )
    cuda: str | None = Field(
        default=None, description="One of the site's CUDA versions. Default: the one that fits the TensorFlow."
    )
    engine: EngineName | None = Field(
        default=None,
        description="What distributes the training. Default: Horovod wherever it works. "
        "tf alone means the newest TensorFlow.",
    )
    mem: Annotated[str, AfterValidator(_size)] | None = Field(
        default=None, description="Memory for each node, such as 64G."
    )
    module: tuple[Module, ...] = Field(default=(), description="A further module to load. May be repeated.")
    env: tuple[Annotated[str, AfterValidator(_variable)], ...] = Field(
        default=(),
        description="NAME=VALUE sets a variable. A bare NAME passes yours on without storing it. May be repeated.",
    )
    requirements: str | None = Field(
        default=None, description="A requirements.txt to install on top of the workers' environment."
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

    @field_validator("module", "env", "sbatch", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return [name if text is None else f"{name}={text}" for name, text in value.items()]
        return [value] if isinstance(value, str) else value

    @field_validator("account", "partition", "job_name", "mail_user")
    @classmethod
    def _fits_a_directive(cls, text: str | None) -> str | None:
        if text is not None and not (text.strip() and len(text) <= 128 and is_one_line(text)):
            raise ValueError(f"{text[:140]!r} is not one line of 1 to 128 printable characters")
        return text


def memory_mib(size: str) -> float:
    return float(int(size.rstrip("KMGT")) * 1024.0 ** ("KMGT".index(size[-1]) - 1))


def is_one_line(text: str) -> bool:
    return not any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text)
