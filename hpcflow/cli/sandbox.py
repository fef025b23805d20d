import os
import signal
import subprocess
import sys
from typing import Annotated

from cyclopts import Parameter, validators

from hpcflow.findings import InputError
from hpcflow.sandbox.cluster import sandbox


def command(
    *command: str,
    cluster: str,
    nodes: Annotated[int, Parameter(alias="-N", validator=validators.Number(gte=1, lte=16))] = 2,
    real_stacks: bool = False,
) -> int:
    """Start a throwaway real Slurm on this machine, shaped like a site, and run a command or a shell in it.

    For example: `hpcflow sandbox --cluster owens -- hpcflow run mnist --cluster owens --nodes 2 --wait`

    Parameters
    ----------
    command
        What follows `--`. Default: your shell.
    cluster
        A site's name or TOML file.
    nodes
        How many nodes of each kind to start. Default: 2.
    real_stacks
        Put the Python and TensorFlow versions that the site names behind its modules.
    """
    with sandbox(cluster, nodes, real_stacks) as variables:
        if not command:
            print("This shell is inside the sandbox. Leave it with `exit`.", file=sys.stderr)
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
