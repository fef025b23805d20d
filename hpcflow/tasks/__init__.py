"""What a job runs: a built-in workload, a user's code, or a pool that applies either to many inputs."""

import os
import shutil

from hpcflow.findings import InputError, choose_from
from hpcflow.tasks.module import Module
from hpcflow.tasks.notebook import Notebook
from hpcflow.tasks.pool import Pool
from hpcflow.tasks.program import Program
from hpcflow.tasks.script import Kind, Script, Source
from hpcflow.tasks.task import Task
from hpcflow.tasks.workload import Workload
from hpcflow.worker.workloads import WORKLOADS

_KINDS: dict[Kind, type[Script]] = {
    "script": Script,
    "module": Module,
    "shell": Program,
    "notebook": Notebook,
    "program": Program,
}
_BY_FLAG: dict[str, Kind] = {"-m": "module", "--exec": "program"}
_BY_ENDING: dict[str, Kind] = {".py": "script", ".ipynb": "notebook"}
_BY_ENDING |= dict.fromkeys([".sh", ".bash", ".sbatch", ".slurm"], "shell")
FLAGS = tuple(_BY_FLAG)


def choose(workload: str, source: Source | None, inputs: str | None, function: str | None) -> Task:
    one = _KINDS[source.kind](source) if source else Workload(workload)
    return Pool(one, inputs, function) if inputs else one


def built_in(name: str) -> Workload | None:
    return Workload(name) if name in WORKLOADS else None


def start_of(typed: str) -> tuple[Kind | None, str]:
    """The kind of a user's code, or None, and its name. `-m pkg.train` is a module."""
    flag, _, name = typed.lstrip().partition(" ")
    if flag in _BY_FLAG:
        return _BY_FLAG[flag], name.strip()
    return next((kind for ending, kind in _BY_ENDING.items() if typed.lower().endswith(ending)), None), typed


def check_name(typed: str, maps: bool) -> None:
    names, (kind, _) = [name for name, row in WORKLOADS.items() if row.for_map == maps], start_of(typed)
    if typed in names or kind == "script" or (kind and not maps):
        return
    if typed in WORKLOADS:
        raise InputError("workload", f"unknown workload {typed!r}", f"use: hpcflow {'run' if maps else 'map'} {typed}")
    hint = choose_from(typed, [name for name in names if name != "probe"])  # That one is check-cuda's.
    if maps:
        raise InputError("workload", f"unknown workload {typed!r}", f"{hint} (or give a .py script)")
    if os.path.isdir(typed):
        fix = f"name the file in it that you want to run. For a package, use -m {typed.strip('./').replace('/', '.')}"
        raise InputError("workload", f"{typed} is a folder, but not a run folder", fix)
    if os.path.isfile(typed):
        fix = f"if it is a program, use --exec {typed if '/' in typed else f'./{typed}'}"
        raise InputError("workload", f"{typed} is not a .py, .sh or .ipynb file", fix)
    if "." in typed and any(os.path.isfile(f"{top}{typed.replace('.', '/')}.py") for top in ("", "src/")):
        raise InputError("workload", f"{typed} is a module", f"use -m {typed}")
    if shutil.which(typed):
        raise InputError("workload", f"{typed} is a program", f"use --exec {typed}, and put its arguments after --")
    fix = f"{hint} (or give a .py, .sh or .ipynb file, -m MODULE or --exec PROGRAM)"
    raise InputError("workload", f"unknown workload {typed!r}", fix)
