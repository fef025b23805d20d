"""What a program can count on: commands, flags, exit statuses, JSON fields and signatures.

    python tools/surface.py > tests/release/surface.json

Run it with the release's package first on PYTHONPATH. tests/release/test_surface.py holds every later one to it.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from cyclopts import App

import hpcflow
from hpcflow import worker
from hpcflow.cli import app, execute

STORED = Path(__file__).resolve().parent.parent / "tests" / "release" / "format_1"
# Each is given in a copy of the stored folders, on a machine without Slurm.
COMMAND_LINES = [
    *(f"status {run} --json" for run in ("rendered", "completed", "failed", "interrupted", "sweep", "study", "pool")),
    *(f"summary completed --by {by} --format json" for by in ("worker", "epoch", "run")),
    *(f"summary {run} --by run --format json" for run in ("failed", "interrupted", "sweep")),
    *(f"why {run} --json" for run in ("completed", "failed", "interrupted", "sweep", "empty.out")),
    "summary pool --by item --format json",
    "scale study --format json",
    "runs --json",
    "env list --json",
    "sites list --json",
    "sites schema",
    "lint bad.sh --json",
    "check-cuda --tensorflow 2.13 --cuda 11.8 --json",
    "check-cuda --tensorflow 2.13 --cuda 12.4 --json",
    "check-cuda --tensorflow 9.9 --cuda 12.4 --json",
    "check-cuda --cuda 11.8 --json",
    "check-cuda --cluster owens --json",
    "lint completed/job.txt",
    "logs completed",
    "logs completed --worker 9",
    "logs sweep",
    "cancel completed",
    "resume completed",
    "resume failed --tensorflow 2.14",
    "report completed",
    "env activate completed",
    "env remove nothing",
    "sites show site.toml",
    "sites show nowhere",
    "completion bash",
    "render mnist --cluster site.toml --nodes 2",
    "render mnist --cluster owens --gpus-per-node 2",
    "render mnist --cluster pitzer --tensorflow 1.3",
    "run mnist --cluster owens",
    "run nothing",
    "sweep mnist",
    "map label --inputs nowhere",
    "container mnist --out app",
    "data tfrecords nowhere",
    "tensorboard nowhere",
    "sandbox --cluster local",
    "status nowhere",
    "nonsense",
]


def commands(group: App = app, path: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its flags, and with its positional arguments by number."""
    for name in (name for name in group if not name.startswith("-")):
        if not group[name].default_command:
            yield from commands(group[name], f"{path}{name} ")
            continue
        found: dict[str, Any] = {}
        for argument in group[name].assemble_argument_collection(default_parameter=app.default_parameter):
            names = [flag for flag in argument.names if flag.startswith("-") and argument.show]
            names += [] if argument.index is None else [str(argument.index)]
            facts = {"switch": argument.is_flag(), "required": argument.required}
            found |= dict.fromkeys(names, facts | {"choices": list(argument.get_choices() or ())})
        yield path + name, found


def _parameters(function: Any) -> list[list[str]]:
    return [
        [parameter.name, parameter.kind.name, "" if parameter.default is parameter.empty else repr(parameter.default)]
        for parameter in inspect.signature(function).parameters.values()
    ]


def names() -> Iterator[tuple[str, list[list[str]] | None]]:
    """Each with its parameters, or with None if it is not called."""
    for module in (hpcflow, worker):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, _parameters(thing)
            if dataclasses.is_dataclass(thing):
                yield from ((f"{path}.{field.name}", None) for field in dataclasses.fields(thing))
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                if not member.startswith("_") and not hasattr(Exception, member):
                    yield f"{path}.{member}", _parameters(value) if inspect.isfunction(value) else None


def fields(value: Any, path: str = "") -> set[str]:
    """Such as `.findings[].part: str`. A field that is null has no type."""
    if isinstance(value, dict):
        return {path, *(found for key, inner in value.items() for found in fields(inner, f"{path}.{key}"))}
    if isinstance(value, list):
        return {path, *(found for inner in value for found in fields(inner, f"{path}[]"))}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path} if value is None else {path, f"{path}: {kind}"}


def answer(line: str) -> dict[str, Any]:
    """The exit status of a command line, and the fields of any JSON that it prints."""
    output = io.StringIO()
    with tempfile.TemporaryDirectory() as top, contextlib.chdir(shutil.copytree(STORED, Path(top, "a"), symlinks=True)):
        Path("empty.out").touch()
        Path("bad.sh").write_text("#!/bin/bash\necho\n#SBATCH --nodes=2\n")
        Path("cache/environments/one").mkdir(parents=True)
        with (
            mock.patch.dict(os.environ, HPCFLOW_CACHE_DIR=os.path.abspath("cache"), PATH="/usr/bin:/bin"),
            mock.patch("hpcflow.slurm.commands.available", lambda: False),
            contextlib.redirect_stdout(output),
        ):
            status = execute(shlex.split(line))
    printed = json.loads(output.getvalue()) if "json" in line else None
    return {"status": status, "fields": sorted(fields(printed) - {""})}


if __name__ == "__main__":
    answers = {line: answer(line) for line in COMMAND_LINES}
    parts: dict[str, dict[str, Any]] = {"commands": dict(commands()), "names": dict(names()), "answers": answers}
    lines = {
        part: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
        for part, rows in parts.items()
    }
    print("{\n" + ",\n".join(f' "{part}": {{\n{text}\n }}' for part, text in lines.items()) + "\n}")
