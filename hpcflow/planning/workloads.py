"""The launcher's view of the built-in workloads: their names, arguments and inputs."""

import importlib
from collections.abc import Sequence
from types import ModuleType

from hpcflow.findings import InputError, choose_from
from hpcflow.worker import workloads
from hpcflow.worker.problem import Problem

_ARGUMENTS_LIMIT = 64_000


def is_built_in(workload: str) -> bool:
    return workload in workloads.NAMES


def is_script(workload: str) -> bool:
    return workload.lower().endswith(".py")


def module_of(workload: str) -> str:
    if not is_built_in(workload):
        raise InputError(
            "workload",
            f"unknown workload {workload!r}",
            choose_from(workload, workloads.NAMES) + " (or give a .py script)",
        )
    return f"{workloads.__name__}.{workload}"


def staging_arguments(workload: str, arguments: Sequence[str]) -> list[str]:
    """What Python is given to put the workload's data in place. Empty if it has none."""
    return ["-m", f"{module_of(workload)}.staging", *arguments] if workload in workloads.WITH_DATA else []


def checked_arguments(workload: str, arguments: Sequence[str]) -> tuple[str, ...]:
    if sum(map(len, arguments)) > _ARGUMENTS_LIMIT or any("\0" in word for word in arguments):
        raise InputError("workload", "the arguments hold a NUL or exceed 64,000 characters", "shorten or retype them")
    if is_script(workload):
        return tuple(arguments)
    try:
        return tuple(_arguments_module(workload).anchored(arguments))
    except Problem as problem:
        raise InputError("workload", problem.message, problem.fix) from None


def check_inputs(workload: str, arguments: Sequence[str]) -> None:
    if workload not in workloads.WITH_DATA:
        return
    try:
        _arguments_module(workload).check_inputs(arguments)
    except Problem as problem:
        raise InputError("data", problem.message, problem.fix) from None


def _arguments_module(workload: str) -> ModuleType:
    return importlib.import_module(f"{module_of(workload)}.arguments")
