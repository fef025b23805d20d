from typing import Annotated

from cyclopts import Parameter

from hpcflow.api.shell import shell
from hpcflow.cli.options import ShellFlags, given


def command(
    run: Annotated[str, Parameter(help="A run whose environment and kind of node to take.")] = "",
    /,
    *words: Annotated[str, Parameter(help="What follows `--` is run in place of bash.")],
    flags: ShellFlags = None,
) -> int:
    """Open a shell on a compute node, in a job's own environment. The exit status is the shell's.

    Without a run, the options describe the environment as they do for `run`. With neither, it is the latest run's.

    For example: `hpcflow shell myrun --time 30m`
    """
    return shell(run or None, words, **given(flags))
