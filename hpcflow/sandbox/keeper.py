"""Owns a sandbox's daemons, and ends them and all their offspring when its standard input closes.

    python -m hpcflow.sandbox.keeper FOLDER NODE...

It is a process of its own so that the sandbox is cleared away however its owner dies.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from hpcflow.sandbox import hosts, proctrack
from hpcflow.sandbox.machine import program
from hpcflow.worker.format import processes


def _start(folder: Path, name: str, *arguments: str, on: Sequence[str] = ()) -> None:
    with (folder / "daemons.log").open("ab") as log:
        variables = os.environ | (proctrack.slurmd_variables(folder) if name == "slurmd" else {})
        command = [*on, str(program(name)), *arguments]
        subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder)


def _start_munge(folder: Path) -> None:
    munge = folder / "munge"
    munge.mkdir()
    (munge / "key").touch(0o600)
    (munge / "key").write_bytes(os.urandom(1024))
    files = [f"--{kind}-file={munge / kind}" for kind in ("key", "pid", "log", "seed")]
    # --force, because munged objects to a socket that other users cannot reach, and that is just what is wanted.
    _start(folder, "munged", "--foreground", "--force", "--origin=127.0.0.1", f"--socket={munge / 'socket'}", *files)
    deadline = time.monotonic() + 10
    while not (munge / "socket").exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def _end_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


def _cancel_jobs() -> None:
    """Gives supervisors a moment to record that they were stopped."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(["scancel", f"--user={os.getuid()}"], capture_output=True, timeout=3)
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and subprocess.run(["squeue", "-h"], capture_output=True, timeout=3).stdout:
            time.sleep(0.1)


def main(folder: Path, nodes: list[str]) -> None:
    processes.adopt_orphans()  # Job steps detach from slurmd.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        if hosts.separate(folder):
            hosts.become_login(folder)
        signal.signal(signal.SIGCHLD, lambda *_: _reap())
        _start_munge(folder)
        _start(folder, "slurmctld", "-D", "-f", str(folder / "slurm.conf"))
        for number, node in enumerate(nodes, 1):
            host = hosts.on_node(folder, node, number) if hosts.separate(folder) else ()
            _start(folder, "slurmd", "-D", "-f", str(folder / "slurm.conf"), "-N", node, on=host)
        sys.stdin.read()
        _cancel_jobs()
    finally:
        proctrack.thaw(folder)
        _end_descendants()
        proctrack.clear(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
