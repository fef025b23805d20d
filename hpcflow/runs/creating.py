"""Writes a run folder, whole or not at all."""

import itertools
import os
import re
import shutil
from datetime import datetime
from pathlib import Path

from hpcflow import shipped
from hpcflow.findings import InputError
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import is_one_line
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder
from hpcflow.scripts import render
from hpcflow.worker import records


def create(plan: Plan, out: Path | None) -> RunFolder:
    target = (out or DEFAULT_PARENT).expanduser().absolute()
    check_path(plan, target)
    was_there = out is not None and os.path.exists(target)
    try:
        folder = _claim(target) if out else _claim_new(target, plan.job_name)
        try:
            _fill(folder, plan)
        except BaseException:
            shutil.rmtree(folder.runtime, ignore_errors=True)
            for script in (folder.job_script, folder.setup_script):
                script.unlink(missing_ok=True)
            if not was_there:
                folder.path.rmdir()
            raise
    except OSError as failure:
        reason = failure.strerror or "the files could not be copied"
        raise InputError("run", f"cannot write {target}: {reason}", "make room, or choose another --out") from None
    return folder


def check_path(plan: Plan, path: Path) -> None:
    if not is_one_line(str(path)):
        raise InputError("run", f"the path {str(path)!r} holds a control character", "choose another --out")
    if plan.scheduler == "slurm" and re.search(r"[%\\]", os.path.realpath(path)):
        message = f"Slurm reads % and \\ in a log's path as a pattern, so it could not write its log in {path}"
        raise InputError("run", message, "choose an --out without them")


def _claim(path: Path) -> RunFolder:
    folder = RunFolder(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        again = f", or start that run again with: hpcflow run {path}" if folder.exists() else ""
        raise InputError("run", f"{path} already exists and is not empty", f"choose another --out{again}")
    folder.runtime.mkdir(parents=True)  # Of two runs that want the same folder, only one can make this.
    return folder


def _claim_new(parent: Path, job_name: str) -> RunFolder:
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
    return RunFolder(path)


def _fill(folder: RunFolder, plan: Plan) -> None:
    package = folder.runtime / "hpcflow"
    shutil.copytree(
        shipped.PACKAGE / "worker",
        package / "worker",
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copyfile,
    )
    (package / "__init__.py").touch()
    for path, text in (folder.job_script, render.job_script(plan)), (folder.setup_script, render.setup_script(plan)):
        path.write_text(text, encoding="utf-8")
    folder.setup_script.chmod(folder.setup_script.stat().st_mode | 0o100)
    records.write_json(folder.plan_file, plan.model_dump(mode="json"))  # Last: this is what makes it a run folder.
