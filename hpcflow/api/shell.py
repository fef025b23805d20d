"""An interactive shell, or one command, on a node and in a job's own environment."""

import os
from collections.abc import Sequence
from typing import Any

from hpcflow import interrupts
from hpcflow.api import PathLike
from hpcflow.lifecycle import shell as shells
from hpcflow.runs import lookup


@interrupts.undone_if_cut_short()
def shell(run: PathLike | None = None, command: Sequence[object] = (), **options: Any) -> int:
    """Open a shell on a compute node, with the same environment as a job. Return the exit status of the shell.

    Give a `run` to use its environment and its type of node. Without a run, `options` describe the environment, as they
    do for `hpcflow.run`. If you give neither, hpcflow uses the latest run.

    Parameters
    ----------
    command
        A command to run instead of bash, as a list of words.
    """
    words = (
        [command]
        if isinstance(command, str)
        else [os.fspath(one) if isinstance(one, os.PathLike) else str(one) for one in command]
    )
    if run is None and (options or not lookup.nearby()):
        return shells.for_options(options, words)
    return shells.for_run(lookup.find(run), options, words)
