"""The parameters that `run` and `render` share."""

import dataclasses
import typing
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from hpcflow.planning.request import Options

_SBATCH_LETTERS = {"nodes": "-N", "time": "-t", "account": "-A", "partition": "-p", "job_name": "-J"}


def _flag(name: str) -> tuple[str, Any, Any]:
    field = Options.model_fields[name]
    parameter = Parameter(help=field.description, alias=_SBATCH_LETTERS.get(name))
    return name, Annotated[typing.get_type_hints(Options)[name], parameter], field.default


# A plain twin of Options, so that the values are judged in one place, with the same words as those of a config file.
_Flags = dataclasses.make_dataclass("Flags", map(_flag, Options.model_fields), frozen=True)
_Flags.__module__ = __name__  # cyclopts does not look into what seems to be the standard library's.

if typing.TYPE_CHECKING:
    Flags = Any
else:
    Flags = Annotated[_Flags | None, Parameter(name="*")]
Arguments = Annotated[str, Parameter(help="What follows `--` goes to the workload.")]
Out = Annotated[Path | None, Parameter(help="The run folder. Default: a new one under hpcflow-runs.")]


def given(flags: Any) -> dict[str, Any]:
    """A switch that was left out must not overrule a config file."""
    values = dataclasses.asdict(flags) if flags else {}
    return {name: value for name, value in values.items() if value is not None and value is not False}
