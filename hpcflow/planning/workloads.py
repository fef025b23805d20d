"""The launcher's view of the built-in workloads: their names, arguments and inputs."""

import importlib
import os
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from hpcflow.findings import InputError, choose_from, refusing
from hpcflow.worker import workloads
from hpcflow.worker.format.parser import MOUNTED

_ARGUMENTS_LIMIT = 64_000
_SCRIPT = SimpleNamespace(PATHS=("--data",))  # the one option of a script's that is taken for a path


def is_built_in(workload: str) -> bool:
    return workload in (*workloads.NAMES, *workloads.FOR_MAP)


def is_script(workload: str) -> bool:
    return workload.lower().endswith(".py")


def check_name(workload: str, maps: bool) -> None:
    names = workloads.FOR_MAP if maps else workloads.NAMES
    if workload not in names and not is_script(workload):
        fix = f"{choose_from(workload, names)} (or give a .py script)"
        other = f"use: hpcflow {'run' if maps else 'map'} {workload}"
        raise InputError("workload", f"unknown workload {workload!r}", other if is_built_in(workload) else fix)


def module_of(workload: str) -> str:
    return f"{workloads.__name__}.{workload}"


def staging_arguments(workload: str, arguments: Sequence[str]) -> list[str]:
    """What Python is given to put the workload's data in place. Empty if it has none."""
    return ["-m", f"{module_of(workload)}.staging", *arguments] if workload in workloads.STAGED else []


def staged(workload: str, arguments: Sequence[str]) -> str | None:
    """The folder of the cache that it downloads to, if with these arguments it does."""
    return _arguments_module(workload).staged(arguments) if workload in workloads.STAGED else None


def own_options(workload: str) -> dict[str, bool]:
    """Each with whether it takes a value."""
    return dict(_arguments_module(workload).parser().takes_value)


def checked_arguments(workload: str, arguments: Sequence[str]) -> tuple[str, ...]:
    """Valid, and with paths that keep their meaning inside the run folder."""
    if sum(map(len, arguments)) > _ARGUMENTS_LIMIT or any("\0" in word for word in arguments):
        raise InputError("workload", "the arguments hold a NUL or exceed 64,000 characters", "shorten or retype them")
    if is_script(workload):
        return tuple(arguments)
    with refusing("workload"):
        _arguments_module(workload).parse(arguments)
    return _with_paths(workload, arguments, lambda _, path: anchored(path))


def anchored(path: str) -> str:
    # `~` is left for the machine that runs the job.
    return path if path.startswith("~") else os.path.abspath(path)


def mounted(workload: str, arguments: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
    """For a place that has none of this machine's paths: the arguments there, and what each mount stands for."""
    mounts: dict[str, str] = {}

    def mount(option: str, path: str) -> str:
        mounts[option.lstrip("-")] = path
        return f"{MOUNTED}/{option.lstrip('-')}"

    return _with_paths(workload, arguments, lambda option, path: mount(option, anchored(path))), mounts


def _with_paths(workload: str, arguments: Sequence[str], change: Callable[[str, str], str]) -> tuple[str, ...]:
    module: Any = _SCRIPT if is_script(workload) else _arguments_module(workload)
    is_path = getattr(module, "is_path", lambda *_: True)
    words = [
        part
        for word in arguments
        for part in (word.split("=", 1) if word.partition("=")[0] in module.PATHS else [word])
    ]
    pairs = zip(["", *words], words, strict=False)
    return tuple(
        change(before, word) if before in module.PATHS and is_path(before, word) else word for before, word in pairs
    )


def check_inputs(workload: str, arguments: Sequence[str]) -> None:
    if is_script(workload):
        return
    with refusing("data"):
        _arguments_module(workload).check_inputs(arguments)


def _arguments_module(workload: str) -> ModuleType:
    return importlib.import_module(f"{module_of(workload)}.arguments")
