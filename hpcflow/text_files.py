"""Reads the small text files that people write, and says where they are wrong."""

import re
import tomllib
import types
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hpcflow.findings import InputError, choose_from

Layers = Sequence[tuple[Path, dict[str, Any]]]
# For the keys that a site file must have.
_EXAMPLES = {
    r"defaults(\.tensorflow)?": 'defaults.tensorflow = "2.15.1"',
    "node_types": "node_types.gpu = { cores = 32, gpus = 4 }",
    "stacks": 'stacks."2.15.1" = { build = "wheel", python = "3.11" }',
    "partitions": 'partitions.gpu = { node_types = ["gpu"] }',
    r"stacks\..*\.build": 'KEY = "wheel"',
    r"stacks\..*\.python": 'KEY = "3.11"',
    r"partitions\..*\.node_types": 'KEY = ["gpu"]',
    r"mpi\.family": 'KEY = "openmpi"',
    r"rates\.unit": 'KEY = "USD"',
}
Model = TypeVar("Model", bound=BaseModel)


def read_text(path: Path, limit_mib: int = 1) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limit_mib * 2**20 + 1)
        if len(content) > limit_mib * 2**20:
            message = f"{path} is larger than the limit of {limit_mib} MiB"
            raise InputError("config", message, "check that it is the right file")
        return content.decode("utf-8-sig")
    except OSError as failure:
        raise InputError("config", f"cannot read {path}: {failure.strerror}", "check the path") from None
    except UnicodeDecodeError:
        raise InputError("config", f"{path} is not UTF-8 text", "save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as failure:
        fix = 'write each line as key = "text" or key = 1, with straight quotes; start a comment with #'
        raise InputError("config", f"{path} is not valid TOML: {failure}", fix) from None


def validate(
    model: type[Model], values: dict[str, Any], place: str, layers: Layers = (), also_needed: Sequence[str] = ()
) -> Model:
    """A value that came from one of the `layers` is reported in that file, the last that has it.

    Where keys are missing, those that are `also_needed` are named with them.
    """
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
    # A misspelt key is also a missing one, and the misspelling is the better clue.
    first = min(errors, key=lambda entry: entry["type"] != "extra_forbidden")
    place = next((str(path) for path, own in reversed(layers) if _has(own, first["loc"])), place)
    key = _dotted(first["loc"])
    if first["type"] == "extra_forbidden":
        fix = choose_from(str(first["loc"][-1]), _keys(model, first["loc"][:-1]))
        raise InputError("config", f"{place}: unknown key {key}", fix)
    if first["type"] == "missing":
        keys = [_dotted(entry["loc"]) for entry in errors if entry["type"] == "missing"]
        keys += [key for key in also_needed if key not in values]
        lines = [
            line.replace("KEY", key)
            for key in keys
            for pattern, line in _EXAMPLES.items()
            if re.fullmatch(pattern, key)
        ]
        fix = "\n         ".join(["add what is missing, for example:", *lines]) if lines else "add it"
        raise InputError("config", f"{place}: {', '.join(keys)} {'are' if len(keys) > 1 else 'is'} missing", fix)
    if first["type"] == "string_type":
        raise InputError("config", f"{place}: {key} must be text, not {first['input']!r}", "put it in double quotes")
    if first["type"] == "literal_error" and isinstance(first["input"], str):
        expected = first["ctx"]["expected"]
        fix = choose_from(first["input"], re.findall(r"'(.*?)'", expected) or [expected])
        raise InputError("config", f"{place}: {key}: {first['input']!r} should be {expected}", fix)
    complaint = first["msg"].removeprefix("Value error, ")
    if complaint.startswith("Input should"):
        complaint = f"{first['input']!r}{complaint.removeprefix('Input')}".replace("valid tuple", "list in [brackets]")
    raise InputError("config", ": ".join(filter(None, [place, key, complaint])), "correct that value")


def _dotted(location: Sequence[str | int]) -> str:
    return ".".join(
        f'"{part}"' if "." in part else part for part in location if isinstance(part, str) and part != "[key]"
    )


def _has(values: Any, location: Sequence[str | int]) -> bool:
    for part in (part for part in location if isinstance(part, str) and part != "[key]"):
        if not (isinstance(values, dict) and part in values):
            return False
        values = values[part]
    return True


def _keys(kind: Any, location: Sequence[str | int]) -> list[str]:
    for part in location:
        is_table_of = typing.get_origin(kind) is dict
        kind = typing.get_args(kind)[1] if is_table_of else kind.model_fields[part].annotation
        if isinstance(kind, types.UnionType):  # A table that may be left out.
            kind = typing.get_args(kind)[0]
    return list(kind.model_fields)
