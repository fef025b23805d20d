"""What the user asks for. Each option is declared here alone; the CLI, the API and config files all read this."""

import unicodedata
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from hpcflow.slurm.times import format_time, parse_time

MOST_PER_NODE = 1024


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    cluster: Annotated[str, Field(min_length=1)] | None = None
    """A site's name or TOML file. Default: the site that this host belongs to, or else local."""
    nodes: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Default: 1."""
    gpus_per_node: Annotated[int, Field(ge=0, le=MOST_PER_NODE)] | None = None
    """Default: one for each worker, or else all that a node has. 0 trains on CPUs."""
    workers_per_node: Annotated[int, Field(ge=1, le=MOST_PER_NODE)] | None = None
    """Default: one for each GPU, or else 1."""
    time: str | None = None
    """The time limit, as sbatch takes it (30, 01:30:00, 2-00:00:00) or as 90m, 4h, 2d."""
    account: str | None = None
    """The project to charge."""
    partition: str | None = None
    """Default: the first that fits."""
    job_name: str | None = None
    """Default: the workload's name."""
    tensorflow: str | None = None
    """One of the site's TensorFlow versions."""
    cuda: str | None = None
    """One of the site's CUDA versions. Default: the one that fits the TensorFlow."""
    engine: Literal["horovod"] | None = None
    """What distributes the training."""
    via: Literal["submitit", "sbatch"] | None = None
    """How to hand the job to Slurm. Default: submitit."""
    allow_cpu: bool = False
    """Train even if GPUs were asked for and TensorFlow sees none."""
    force: bool = False
    """Go on even though the versions clash."""

    @field_validator("time", mode="before")
    @classmethod
    def _time_limit(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = format_time(value) if isinstance(value, timedelta) else str(value).strip()
        parse_time(text)
        return text

    @field_validator("account", "partition", "job_name")
    @classmethod
    def _fits_a_directive(cls, text: str | None) -> str | None:
        if text is not None and not (text.strip() and len(text) <= 128 and is_one_line(text)):
            raise ValueError(f"{text[:140]!r} is not one line of 1 to 128 printable characters")
        return text


class Request(Options):
    workload: str
    arguments: tuple[str, ...] = ()


def is_one_line(text: str) -> bool:
    return not any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text)
