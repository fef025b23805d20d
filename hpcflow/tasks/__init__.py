"""What a job runs: a built-in workload, a user's script, or a pool that applies either to many inputs."""

from hpcflow.findings import InputError, choose_from
from hpcflow.tasks.pool import Pool
from hpcflow.tasks.script import Script, Source
from hpcflow.tasks.task import Task
from hpcflow.tasks.workload import Workload
from hpcflow.worker.workloads import WORKLOADS


def choose(workload: str, source: Source | None, inputs: str | None, function: str | None) -> Task:
    one = Script(source) if source else Workload(workload)
    return Pool(one, inputs, function) if inputs else one


def built_in(name: str) -> Workload | None:
    return Workload(name) if name in WORKLOADS else None


def names_a_script(typed: str) -> bool:
    return typed.lower().endswith(".py")


def check_name(typed: str, maps: bool) -> None:
    names = [name for name, row in WORKLOADS.items() if row.for_map == maps]
    if typed not in names and not names_a_script(typed):
        fix = f"{choose_from(typed, names)} (or give a .py script)"
        other = f"use: hpcflow {'run' if maps else 'map'} {typed}"
        raise InputError("workload", f"unknown workload {typed!r}", other if typed in WORKLOADS else fix)
