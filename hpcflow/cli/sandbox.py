import sys
from typing import Annotated

from cyclopts import Parameter, validators

from hpcflow.api import sandbox


def command(
    *command: str,
    cluster: str,
    nodes: Annotated[int, Parameter(alias="-N", validator=validators.Number(gte=1, lte=16))] = 2,
    real_stacks: bool = False,
    separate_hosts: bool = False,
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
        Put the software that the site names behind its modules, and give its nodes a pretend GPU driver.
    separate_hosts
        Make each node a host of its own, with Slurm's limits on devices. This takes root.
    """

    def ready() -> None:
        if not command:
            print("This shell is inside the sandbox. Leave it with `exit`.", file=sys.stderr)

    return sandbox.run_inside(command, cluster, nodes, real_stacks, separate_hosts, ready)
