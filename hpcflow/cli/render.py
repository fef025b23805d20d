import sys

from hpcflow.api import render
from hpcflow.cli.options import Arguments, Flags, Out, Workload, given


def command(workload: Workload, /, *args: Arguments, flags: Flags = None, out: Out = None) -> None:
    """Write a run folder with its batch script, but do not submit it.

    This command does not need Slurm, and it installs nothing.

    For example: `hpcflow render mnist --cluster owens --nodes 2 --out myrun`
    """
    rendered = render.render(workload, args, out=out, **given(flags))
    print(rendered.path)
    print(render.how_to_start(rendered), file=sys.stderr)
