"""The parameters that commands share."""

import dataclasses
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from hpcflow.options import RESOURCES, Options, Topic

_TYPES = typing.get_type_hints(Options) | {"gpus_per_node": str | None}
_SBATCH_LETTERS = {"nodes": "-N", "time": "-t", "account": "-A", "partition": "-p", "job_name": "-J"}
_SBATCH_LETTERS |= {"cpus_per_task": "-c"}
_GROUPS = {topic: Group.create_ordered(topic.value) for topic in Topic}
_MOST_WITHOUT_GROUPS = 15


def _flag(name: str, grouped: bool) -> tuple[str, Any, Any]:
    field = Options.model_fields[name]
    parameter = Parameter(
        help=field.description,
        allow_leading_hyphen=name == "sbatch",
        alias=_SBATCH_LETTERS.get(name),
        group=_GROUPS[Topic(str(field.title))] if grouped else None,
    )
    return name, Annotated[_TYPES[name], parameter], field.default


def _flags(names: Iterable[str]) -> Any:
    """A plain twin of some Options, so that values are judged in one place, with the words used for a config file."""
    shown = [name for name in names if name != "gpu_type"]
    fields = [_flag(name, grouped=len(shown) > _MOST_WITHOUT_GROUPS) for name in shown]
    twin = dataclasses.make_dataclass("Flags", fields, frozen=True)
    twin.__module__ = __name__  # cyclopts does not look into what seems to be the standard library's.
    return Annotated[twin | None, Parameter(name="*")]


_NOT_FOR_A_SHELL = [
    "nodes",
    "workers_per_node",
    "mail_user",
    "mail_type",
    "max_requeues",
    "distribute",
    "resumable",
    "stall_limit",
    "via",
]
_SETS: dict[str, Iterable[str]] = {
    "Flags": Options.model_fields,
    "ResourceFlags": RESOURCES,
    "ScaleFlags": [name for name in Options.model_fields if name not in ("nodes", "workers_per_node", "via")],
    "MapFlags": [name for name in Options.model_fields if name not in ("workers_per_node", "distribute")],
    "ContainerFlags": [
        "cluster",
        "gpus_per_node",
        "workers_per_node",
        "tensorflow",
        "engine",
        "env",
        "project",
        "include",
        "requirements",
        "image",
        "resumable",
    ],
    "ShellFlags": [name for name in Options.model_fields if name not in _NOT_FOR_A_SHELL],
    "BoardFlags": ["cluster", "account", "partition", "time"],
    "PlaceFlags": ["cluster", "account"],
    "EnvironmentFlags": [
        "cluster",
        "account",
        "gpus_per_node",
        "tensorflow",
        "cuda",
        "engine",
        "module",
        "requirements",
        "image",
        "force",
    ],
}


def __getattr__(name: str) -> Any:
    """A set of flags is built by the command that imports it."""
    if name not in _SETS:
        raise AttributeError(name)
    return _flags(_SETS[name])


RunName = Annotated[str | None, Parameter(help="A run folder, a sweep folder or a job id. Default: the latest run.")]
Arguments = Annotated[str, Parameter(help="Arguments for your script or the workload. Write them after `--`.")]
Workload = Annotated[
    str,
    Parameter(
        help="What to run: a `.py`, `.sh` or `.ipynb` file, `-m MODULE`, `--exec PROGRAM`, or a built-in workload "
        "(`mnist`, `resnet50` or `finetune`)."
    ),
]
After = Annotated[str | None, Parameter(help="Start only after this run or sweep has completed successfully.")]
Out = Annotated[Path | None, Parameter(help="The run folder to create. Default: a new folder in `hpcflow-runs`.")]


def given(flags: Any) -> dict[str, Any]:
    """A switch that was left out must not overrule a config file."""
    values = dataclasses.asdict(flags) if flags else {}
    if str(values.get("gpus_per_node")).isdecimal():
        values["gpus_per_node"] = int(values["gpus_per_node"])
    return {name: value for name, value in values.items() if value not in (None, ()) and value is not False}
