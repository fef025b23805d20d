"""Runs a command inside a throwaway Slurm."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence

from hpcflow.findings import InputError
from hpcflow.sandbox.cluster import sandbox


def run_inside(
    command: Sequence[str], cluster: str, nodes: int, real_stacks: bool, separate_hosts: bool, ready: Callable[[], None]
) -> int:
    """With no command, the user's shell. Returns its exit status."""
    with sandbox(cluster, nodes, real_stacks, separate_hosts=separate_hosts) as variables:
        ready()
        words = command or (os.environ.get("SHELL") or "bash",)
        try:
            process = subprocess.Popen(words, env=variables)
        except OSError as failure:
            fix = "give a program and its arguments after --, or use: bash -c '...'"
            raise InputError("sandbox", f"cannot run {words[0]}: {failure.strerror}", fix) from None
        # The terminal sends Ctrl-C to the command too, and it is the command's to answer.
        signal.signal(signal.SIGINT, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: process.send_signal(received))
        code = process.wait()
    return 128 - code if code < 0 else code
