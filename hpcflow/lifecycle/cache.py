"""The environments in hpcflow's cache: what each holds, which runs have used it, and whether one still needs it."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from hpcflow import places
from hpcflow.findings import HpcflowError, InputError, shell_path
from hpcflow.lifecycle.outcome import outcome
from hpcflow.planning.plan import Plan
from hpcflow.planning.setup_script import cache_location
from hpcflow.runs import lookup
from hpcflow.runs.folder import SHELL_PREFIX, RunFolder, number
from hpcflow.runs.mirror import Mirror
from hpcflow.runs.sweep import SweepFolder

_OURS = re.compile(r"(tf[\d.]+-py[\d.]+|extras|image|conda)-[0-9a-f]{10}")
_LONGEST_WAIT_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Cached:
    path: Path

    @property
    def is_ready(self) -> bool:
        return (self.path / "ready").exists()

    @property
    def is_ours(self) -> bool:
        return bool(_OURS.fullmatch(self.path.name)) and not self.path.is_symlink()

    @property
    def base(self) -> str | None:
        """The name of the environment that this one lies over."""
        texts = (path.read_text(errors="replace") for path in self.path.glob("lib/python*/site-packages/base.pth"))
        return next((name for text in texts for name in text.split("/") if _OURS.fullmatch(name)), None)

    def contents(self) -> list[str]:
        with contextlib.suppress(OSError):
            lines = (self.path / "requirements.txt").read_text(errors="replace").splitlines()
            return [line for line in lines if not line.startswith("-")]
        names = sorted(
            path.name.removesuffix(".dist-info") for path in self.path.glob("lib/python*/site-packages/*-info")
        )
        main = r"(tensorflow(_[cg]pu)?|horovod|torch|jax)-" if not self.base else r"(?!pip-|setuptools-)"
        return list(dict.fromkeys(name.replace("-", "==", 1) for name in names if re.match(main, name)))

    def packs(self) -> list[Path]:
        """The files that large jobs have made of it, to send to their nodes."""
        return [path for path in self.path.parent.glob("*.pack-*") if path.name.startswith(f"{self.path.name}.pack-")]

    def runs(self) -> list[RunFolder]:
        """Those that are still where they were when they used it."""
        marked = (RunFolder(Path(os.path.realpath(link))) for link in Path(f"{self.path}.runs").glob("*"))
        return sorted((run for run in marked if run.exists()), key=lambda run: run.path)


def folder_for(plan: Plan) -> Path:
    script = "\n".join([*cache_location(plan), 'echo "$HPCFLOW_CACHE_DIR"'])
    return Path(os.fsdecode(subprocess.check_output(["bash", "-c", script]).rstrip(b"\n")), "environments")


def listed(folder: Path) -> list[Cached]:
    return [Cached(path) for path in sorted(folder.glob("*")) if path.is_dir() and path.suffix != ".runs"]


def in_use(environments: list[Cached]) -> dict[str, str]:
    """Their names, each with the reason."""
    reasons = dict(_of_processes(environments))
    marked: dict[RunFolder, list[str]] = {}
    for one in environments:  # A sweep's first point marks it for them all.
        for top in dict.fromkeys(top_of(run) for run in one.runs()):
            for run in _members(lookup.at(top)):
                marked.setdefault(run, []).append(one.path.name)
    # A run of the first release left no mark, and an `sbatch` by hand leaves none until its job starts.
    queued = {run for path in places.scheduler_named("slurm").own_folders() for run in _members(lookup.at(path))}
    nearby = [run for found in lookup.nearby() if not Mirror(found.path)["uploaded"] for run in _members(found)]
    for run in dict.fromkeys([*marked, *queued, *nearby]):
        names = marked.get(run) or [one.path.name for one in environments if _may_serve(one, run)]
        if set(names) - set(reasons) and (run in queued or needs_its_files(run)):
            reasons = dict.fromkeys(names, f"{shell_path(run.path)} has not ended") | reasons
    for one in environments:
        if one.base and one.path.name in reasons:
            reasons.setdefault(one.base, reasons[one.path.name])
    return reasons


def top_of(run: RunFolder) -> Path:
    """As its `top`, and also if its plan is damaged."""
    return run.path.parent if SweepFolder(run.path.parent).exists() else run.path


def _members(found: lookup.Found | None) -> list[RunFolder]:
    try:
        return found.members() if found else []
    except InputError:
        return []


def _may_serve(environment: Cached, run: RunFolder) -> bool:
    try:
        key = run.plan.environment_key
    except InputError:
        return False
    is_layer = environment.path.name.startswith("extras-") and (environment.base or "") == key
    return environment.path.name == key or (is_layer and bool(run.plan.packages))


def needs_its_files(run: RunFolder) -> bool:
    """In doubt it does: a job may be waiting on another cluster that shares this disk."""
    if re.fullmatch(rf"\.?{SHELL_PREFIX[1:]}\w{{8}}(-[0-9a-f]{{6}})?", run.path.name) and not run.attempts():
        return time.time() - run.path.stat().st_mtime < _LONGEST_WAIT_SECONDS
    try:
        result = outcome(run)
    except HpcflowError:
        return True
    if not result.finished:
        return True
    submission, attempt = run.submission(), result.attempt
    unheard = result.state == "failed" and not (result.job and result.job.detail) and (not attempt or attempt.requeued)
    return bool(unheard and run.plan.directives and time.time() - number(submission, "time") < _LONGEST_WAIT_SECONDS)


def _of_processes(environments: list[Cached]) -> Iterator[tuple[str, str]]:
    """Such as a shell that has activated one."""
    import psutil

    for process in psutil.process_iter(["environ", "cmdline"]):
        said = ":".join([(process.info["environ"] or {}).get("PATH", ""), *(process.info["cmdline"] or [])[:1]])
        for one in environments:
            if f"{one.path}/bin" in said:
                yield one.path.name, f"process {process.pid} uses it"


def remove(environment: Cached) -> None:
    path = environment.path
    try:
        with FileLock(f"{path}.lock", timeout=0):
            (path / "ready").unlink(missing_ok=True)  # First, so that half of it is never taken for whole.
            shutil.rmtree(path)
            shutil.rmtree(f"{path}.runs", ignore_errors=True)
            Path(f"{path}.log").unlink(missing_ok=True)
            for pack in environment.packs():
                pack.unlink(missing_ok=True)
    except Timeout:
        raise InputError("environment", f"{path.name} is being built", "wait until the build ends") from None


def is_being_built(environment: Cached) -> bool:
    try:
        with FileLock(f"{environment.path}.lock", timeout=0):
            return False
    except Timeout:
        return True


def is_queued(runs: list[RunFolder]) -> bool:
    """By an `sbatch` that was typed by hand, which leaves no record until the job starts."""
    return bool(places.scheduler_of(runs[0]).strays(runs))
