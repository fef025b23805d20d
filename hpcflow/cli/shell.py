from typing import Annotated

from cyclopts import Parameter

from hpcflow.api.shell import shell
from hpcflow.cli.options import ShellFlags, given


def command(
    run: Annotated[str, Parameter(help="Use the environment and the node type of this run.")] = "",
    /,
    *words: Annotated[str, Parameter(help="A command to run instead of bash. Write it after `--`.")],
    flags: ShellFlags = None,
) -> int:
    """Open a shell on a compute node, with the same environment as a job.

    Give a run to use its environment, or describe an environment with the options of `hpcflow run`. If you give
    neither, hpcflow uses the latest run. The exit status is that of the shell.

    For example: `hpcflow shell myrun --time 30m`
    """
    return shell(run or None, words, **given(flags))
