"""Writes a run folder, whole or not at all."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from hpcflow import shipped
from hpcflow.findings import InputError
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import is_one_line
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder
from hpcflow.runs.snapshot import Snapshot
from hpcflow.runs.sweep import SweepFolder
from hpcflow.scripts import render
from hpcflow.worker import records

_CLAIM = ".being-written"


def create(plan: Plan, out: Path | None, code: Snapshot | None = None) -> RunFolder:
    with _new_folder(plan, out, code) as path:
        folder = RunFolder(path)
        write_plan(folder, plan)
    return folder


def create_sweep(
    plans: list[Plan], parallel: int, out: Path | None, code: Snapshot | None, scales: bool = False
) -> SweepFolder:
    with _new_folder(plans[0], out, code) as path:
        sweep = SweepFolder(path)
        for index, plan in enumerate(plans):
            point = sweep.point(index)
            point.path.mkdir()
            for shared in [point.runtime, point.code] if code else [point.runtime]:
                shared.symlink_to(Path("..", shared.name))
            write_plan(point, plan)
        sweep.job_script.write_text(render.sweep_script(plans[0], len(plans), parallel, scales), encoding="utf-8")
        sweep.record(len(plans), parallel, scales)
    return sweep


def write_plan(folder: RunFolder, plan: Plan) -> None:
    for path, text in (folder.job_script, render.job_script(plan)), (folder.setup_script, render.setup_script(plan)):
        with records.replacing(path) as file:
            file.write(text.encode())
    folder.setup_script.chmod(folder.setup_script.stat().st_mode | 0o100)
    records.write_json(folder.plan_file, plan.model_dump(mode="json"))  # Last: this is what makes it a run folder.


@contextlib.contextmanager
def _new_folder(plan: Plan, out: Path | None, code: Snapshot | None) -> Iterator[Path]:
    """One with the worker package and the user's code."""
    target = (out or DEFAULT_PARENT).expanduser().absolute()
    check_path(plan, target)
    with new_folder(target, None if out else plan.job_name) as path:
        copy_shared(RunFolder(path), code)
        yield path


@contextlib.contextmanager
def new_folder(target: Path, named_after: str | None = None) -> Iterator[Path]:
    """`target`, or one inside it that is `named_after` a job. It is cleared away if the block fails."""
    was_there = named_after is None and os.path.exists(target)
    try:
        path = _claim(target) if named_after is None else _claim_new(target, named_after)
        try:
            yield path
        except BaseException:
            _empty(path)
            if not was_there:
                path.rmdir()
            raise
        shutil.rmtree(path / _CLAIM, ignore_errors=True)
    except OSError as failure:
        reason = failure.strerror or "the files could not be copied"
        raise InputError("run", f"cannot write {target}: {reason}", "make room, or choose another --out") from None


def _empty(path: Path) -> None:
    for entry in path.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink()


def check_path(plan: Plan, path: Path) -> None:
    if not is_one_line(str(path)):
        raise InputError("run", f"the path {str(path)!r} holds a control character", "choose another --out")
    if plan.scheduler == "slurm" and re.search(r"[%\\]", os.path.realpath(path)):
        message = f"Slurm reads % and \\ in a log's path as a pattern, so it could not write its log in {path}"
        raise InputError("run", message, "choose an --out without them")


def _claim(path: Path) -> Path:
    folder = RunFolder(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        is_a_run = folder.exists() or SweepFolder(path).exists()
        again = f", or go on with that one: hpcflow resume {folder.shell_path}" if is_a_run else ""
        raise InputError("run", f"{path} already exists and is not empty", f"choose another --out{again}")
    (path / _CLAIM).mkdir(parents=True)  # Of two that want the same folder, only one can make this.
    return path


def _claim_new(parent: Path, job_name: str) -> Path:
    slug = re.sub(r"[^\w.]+", "-", job_name, flags=re.ASCII).strip("-.")[:40] or "run"
    stem = f"{slug}-{datetime.now():%Y%m%d-%H%M%S}"
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = parent / (stem if number == 1 else f"{stem}-{number}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path


def copy_shared(folder: RunFolder, code: Snapshot | None) -> None:
    if code:
        code.copy_to(folder.code)
    package = folder.runtime / "hpcflow"
    shutil.copytree(
        shipped.PACKAGE / "worker",
        package / "worker",
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copyfile,
    )
    (package / "__init__.py").touch()
