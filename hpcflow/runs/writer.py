"""Writes a run folder, whole or not at all."""

import contextlib
import filecmp
import itertools
import os
import re
import shutil
import socket
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

from hpcflow import interrupts, shipped
from hpcflow.findings import InputError
from hpcflow.planning.plan import Plan
from hpcflow.projects.snapshot import Snapshot
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.sweep import SweepFolder
from hpcflow.worker.format import modes, records
from hpcflow.worker.format.folders import BEING_WRITTEN

_OURS = re.compile(
    r"\.being-written|runtime|code|requirements|snapshot\.json|changes\.diff|point_\d+|job\.txt|"
    r"(setup|bookkeeping)\.sh|\.[a-z.]+\.[0-9a-f]{8}"
)


def write_plan(folder: RunFolder, plan: Plan, scripts: dict[str, str]) -> None:
    for name, text in scripts.items():
        with records.replacing(folder.path / name) as file:
            file.write(text.encode())
    folder.setup_script.chmod(folder.setup_script.stat().st_mode | 0o100)
    records.write_json(folder.plan_file, plan.model_dump(mode="json"))  # Last: this is what makes it a run folder.


@contextlib.contextmanager
def new_folder(target: Path, named_after: str | None = None) -> Iterator[Path]:
    """`target`, or one inside it that is `named_after` a job. It is cleared away if the block fails."""
    was_there = named_after is None and os.path.exists(target)
    try:
        with contextlib.ExitStack() as undoing:
            with interrupts.held():
                path = _claim(target) if named_after is None else _claim_new(target, named_after)
                undoing.callback(_clear_away, path, keep_folder=was_there)
            yield path
            undoing.pop_all()
        shutil.rmtree(path / BEING_WRITTEN, ignore_errors=True)
    except OSError as failure:
        reason = failure.strerror or "the files could not be copied"
        raise InputError(
            "run", f"cannot write {target}: {reason}", "free disk space, or choose another --out"
        ) from None


@interrupts.held()
def _clear_away(path: Path, keep_folder: bool) -> None:
    for entry in path.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink()
    if not keep_folder:
        path.rmdir()


def _was_abandoned(path: Path) -> bool:
    """By a process of this host that was killed while it wrote the folder, which has nothing but what it wrote."""
    writers = [entry.name.rpartition("-") for entry in (path / BEING_WRITTEN).glob("*")]
    dead = [host == socket.gethostname() and not os.path.exists(f"/proc/{pid}") for host, _, pid in writers]
    return bool(dead) and all(dead) and all(_OURS.fullmatch(entry.name) for entry in path.iterdir())


def _claim(path: Path) -> Path:
    folder = RunFolder(path)
    if _was_abandoned(path):
        _clear_away(path, keep_folder=True)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        is_a_run = folder.exists() or SweepFolder(path).exists()
        again = f", or continue that run: hpcflow resume {folder.shell_path}" if is_a_run else ""
        raise InputError("run", f"{path} already exists and is not empty", f"choose another --out{again}")
    (path / BEING_WRITTEN).mkdir(parents=True)  # Of two that want the same folder, only one can make this.
    (path / BEING_WRITTEN / f"{socket.gethostname()}-{os.getpid()}").touch()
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


def copy_shared(folder: RunFolder, code: Snapshot | None, packages: Mapping[str, Path] | None = None) -> None:
    if code:
        code.copy_to(folder.path)
    copy_packages(folder.path, packages or {})
    write_runtime(folder.runtime)


def copy_packages(top: Path, packages: Mapping[str, Path]) -> None:
    """The files that the requirements name, each by its place."""
    for name, source in packages.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        modes.copy_file(str(source), str(top / name))


def _runtime_folders(runtime: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each folder of the worker package, its place in `runtime`, and its files. Plain strings are faster."""
    for folder, inner, names in os.walk(shipped.PACKAGE / "worker"):
        inner[:] = [name for name in inner if name != "__pycache__"]
        yield folder, os.path.join(runtime, "hpcflow", os.path.relpath(folder, shipped.PACKAGE)), names


def write_runtime(runtime: Path) -> None:
    """With the umask's modes, not those of hpcflow's installation."""
    for folder, copy, names in _runtime_folders(runtime):
        os.makedirs(copy, exist_ok=True)
        for name in names:
            shutil.copyfile(f"{folder}/{name}", f"{copy}/{name}")
    (runtime / "hpcflow" / "__init__.py").touch()


def renew_runtime(folder: RunFolder) -> bool:
    """A job.txt that is written anew needs the worker package of the same release. True if it had another."""
    runtime = Path(os.path.realpath(folder.runtime))
    folders = _runtime_folders(runtime)
    if all(filecmp.cmpfiles(folder, copy, names, shallow=False)[0] == names for folder, copy, names in folders):
        return False
    new = runtime.with_name(".runtime-new")
    shutil.rmtree(new, ignore_errors=True)
    write_runtime(new)
    with interrupts.held():
        if runtime.exists():
            names = (runtime.with_name(f"runtime.before_{number}") for number in itertools.count(1))
            runtime.rename(next(name for name in names if not name.exists()))
        new.rename(runtime)
    return True
