"""Slurm through a login host: the folder is copied there, and what the job writes is fetched back."""

import hashlib
import logging
import os
import re
import secrets
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from hpcflow.backends import connection, slurm
from hpcflow.backends.connection import Connection, Unreachable
from hpcflow.backends.setup import check_passed_variables, setup_failed
from hpcflow.backends.state import Jobs, JobState
from hpcflow.bash import quoting
from hpcflow.findings import InputError
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder, read_json
from hpcflow.runs.mirror import Mirror, top_of
from hpcflow.runs.sweep import SweepFolder
from hpcflow.scripts import render
from hpcflow.slurm import commands

_log = logging.getLogger("hpcflow")
_FETCHED = ["*.json", "*.jsonl", "*.out", "stdout", "stderr", "exit_code", "first_to_end", "requeue", "*tfevents*"]
_FETCHED += ["*.csv", "*.tsv", "*.log"]
_CLOCKS_APART_SECONDS = 120  # A file server's and the login node's. The last fetch takes everything.
_PLANNED = ("job.txt", "setup.sh", "plan.json", "sweep.json")


def send_through(top: Path, destination: str) -> None:
    """Mark a run folder or sweep as one for `HOST[:FOLDER]`."""
    host, _, parent = destination.partition(":")
    connection.remember(host)
    mirror = Mirror(top)
    if mirror["host"] is None:
        name = re.sub(r"[^\w.-]", "-", top.name, flags=re.ASCII)[:60].lstrip("-.")
        # Another folder of this name may have gone there before.
        folder = f"{parent.removeprefix('~/').rstrip('/') or DEFAULT_PARENT}/{name}-{secrets.token_hex(3)}"
        mirror.update(host=host, folder=folder, unreported=True)
    elif mirror["host"] != host:
        raise InputError("ssh", f"this run has gone to {mirror['host']} already", "leave out --ssh, or start a new run")


def _open(folder: RunFolder) -> tuple[Mirror, Connection, str]:
    mirror = Mirror(top_of(folder))
    if not re.fullmatch(r"/?\w[\w./+-]*", str(mirror["folder"]), re.ASCII):
        raise InputError("run", f"{mirror.path / 'remote.json'} is damaged", "copy the run folder again")
    return mirror, Connection(str(mirror["host"])), str(mirror["folder"])


def submit(folder: RunFolder, via: str, after: str | None) -> str:
    options = [f"--{name}={value}" for name, value in slurm.waiting_for(after).items()]
    return _submit(folder.path, {"": folder}, options)


def submit_sweep(sweep: SweepFolder, points: Sequence[int]) -> str:
    return _submit(sweep.path, {f"_{index}": sweep.point(index) for index in points}, [slurm.array(sweep, points)])


def _submit(start: Path, folders: dict[str, RunFolder], options: list[str]) -> str:
    """`start` holds the job.txt to submit. Each of `folders` is known by the job's id and its key."""
    first = next(iter(folders.values()))
    check_passed_variables(first.plan)
    mirror, login, there = _open(first)
    if not mirror["uploaded"]:
        _log.info("Copying it to %s:%s", login.host, there)
    planned = [path for name in _PLANNED for path in (*mirror.path.glob(name), *mirror.path.glob(f"point_*/{name}"))]
    shared = [] if mirror["uploaded"] else [p for name in ("runtime", "code") for p in mirror.path.glob(name)]
    shared += [mirror.path / "runtime"] if mirror["uploaded"] and mirror["renewed"] else []
    links = [] if mirror["uploaded"] else [p for p in mirror.path.glob("point_*/*") if p.is_symlink()]
    login.upload(mirror.path, [str(path.relative_to(mirror.path)) for path in (*shared, *links, *planned)], there)
    mirror.update(uploaded=True, renewed=False)

    def below(path: Path) -> str:
        return str(path.relative_to(mirror.path))

    # On ssh's standard input, so that they are on no command line and in no file.
    passed = [name for name, value in first.plan.user_variables.items() if value is None]
    exports = "".join(f"export {name}={quoting.word(os.environ[name])}\n" for name in passed)
    enter = f"cd {there}/{shlex.quote(below(first.path))} || exit 1\n"
    if not first.plan.options.get("force"):
        commands.judge_trial(login.script(f"{enter}unset ${{!SBATCH_@}}\nsbatch --test-only job.txt"))
    # If the connection is cut, the build goes on, and the next try waits for it.
    building = "set -o pipefail\nbash setup.sh 2>&1 | { cat >&2 || cat > /dev/null; }"
    if login.script(exports + enter + building, shown=True).returncode:
        raise setup_failed(RunFolder(mirror.path).shell_path)

    before = {key: len(folder.attempts()) for key, folder in folders.items()}
    earlier = repr([(below(folder.path), folder.latest()[0]) for folder in folders.values()])
    script = render.remote_submission(
        folder=there,
        below=below(start),
        claim=hashlib.sha256(earlier.encode()).hexdigest()[:16],
        command=["sbatch", "--parsable", *options, "job.txt"],
        jobs=[(below(folder.path), key, before[key]) for key, folder in folders.items()],
    )
    mirror.update(reply_awaited=True)
    result = login.script(exports + script)
    if result.returncode or not result.stdout.strip().isdecimal():
        raise commands.refusal(result.stderr)
    for key, folder in folders.items():
        folder.record_submission(result.stdout.strip() + key, before[key], via="ssh")
    mirror.update(reply_awaited=False)
    return result.stdout.strip()


def states(jobs: Jobs) -> list[JobState]:
    """Also fetches what the jobs have written."""
    groups: dict[Path, list[tuple[RunFolder, str]]] = {}
    for folder, job_id in jobs:
        groups.setdefault(top_of(folder), []).append((folder, job_id))
    known = {folder: state for group in groups.values() for folder, state in _states(group).items()}
    return [known[folder] for folder, _ in jobs]


def _states(jobs: Jobs) -> dict[RunFolder, JobState]:
    mirror = Mirror(top_of(jobs[0][0]))
    endings = {folder: mirror.ending_of(job_id) for folder, job_id in jobs}
    settled = {folder: JobState("ended", ending) for folder, ending in endings.items() if ending is not None}
    open_ones = [folder for folder in endings if folder not in settled]
    try:
        return settled | (
            _asked(open_ones) if open_ones and mirror["uploaded"] else dict.fromkeys(open_ones, JobState("unknown"))
        )
    except (Unreachable, commands.ControllerError) as failure:
        if isinstance(failure, Unreachable) and failure.refused:
            raise
        said = f"{failure.finding.message}; this is as it was last fetched"
        return settled | {
            one: JobState("running" if one.latest()[1] else "pending", said, stale=True) for one in open_ones
        }


def _asked(folders: list[RunFolder]) -> dict[RunFolder, JobState]:
    mirror, login, there = _open(folders[0])
    if mirror["reply_awaited"]:  # Then the job is known only there.
        _fetch(mirror, login, everything=False)
    ids = {folder: folder.latest()[0] or "" for folder in folders}
    known = {job_id: job for job_id, job in commands.jobs(ids.values(), login.call).items() if _belongs(job, there)}
    found = {
        folder: slurm.state_of(known.get(job_id)) if job_id else JobState("unknown") for folder, job_id in ids.items()
    }
    endings = {ids[folder]: state.detail for folder, state in found.items() if state.phase == "ended"}
    _fetch(mirror, login, everything=len(endings) == len(found))
    mirror.record_endings(endings)
    return found


def _belongs(job: commands.Job, there: str) -> bool:
    return Path(there).name in job.folder.parts


def _fetch(mirror: Mirror, login: Connection, everything: bool) -> None:
    def store(name: str, content: IO[bytes]) -> None:
        path = mirror.store(name, content)
        record = read_json(path) if path and path.name == "submitted.json" else None
        if path and record and record.get("job_id") != (folder := RunFolder(path.parent)).submission().get("job_id"):
            folder.record_submission(str(record.get("job_id")), record.get("attempts_before", 0), via="ssh")
            mirror.update(reply_awaited=False)

    since = 0 if everything or not isinstance(mirror["fetched"], int) else mirror["fetched"] - _CLOCKS_APART_SECONDS
    now = login.download(render.remote_fetch(mirror["folder"], since, _FETCHED), store)
    mirror.update(fetched=int(now) if now.isdecimal() else None)


def cancel(jobs: Jobs) -> None:
    _, login, there = _open(jobs[0][0])
    known = commands.jobs([job_id for _, job_id in jobs], login.call)
    slurm.stop([job_id for _, job_id in jobs if job_id in known and _belongs(known[job_id], there)], login.call)
