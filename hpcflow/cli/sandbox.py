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
    """Start a temporary Slurm cluster on this computer, and run a command or a shell in it.

    The sandbox uses real Slurm, and simulates the cluster that you name. hpcflow removes the sandbox when the command
    ends.

    For example: `hpcflow sandbox --cluster owens -- hpcflow run mnist --cluster owens --nodes 2 --wait`

    Parameters
    ----------
    command
        The command to run. Write it after `--`. Default: your shell.
    cluster
        The cluster to simulate: its name, or the path of its site file.
    nodes
        How many nodes of each type to start. Default: 2.
    real_stacks
        Make the modules load the real software that the site file names, and give the nodes a simulated GPU driver.
    separate_hosts
        Make each node a separate host, on which Slurm limits access to devices. You must be root.
    """

    def ready() -> None:
        if not command:
            print("This shell is inside the sandbox. Leave it with `exit`.", file=sys.stderr)

    return sandbox.run_inside(command, cluster, nodes, real_stacks, separate_hosts, ready)
