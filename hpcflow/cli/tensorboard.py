from typing import Annotated

from cyclopts import Parameter, validators

from hpcflow.api import tensorboard
from hpcflow.cli.options import BoardFlags, given


def command(
    *runs: str,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 0,
    no_auth: bool = False,
    flags: BoardFlags = None,
) -> None:
    """Show running or finished runs in TensorBoard.

    The server is read-only, and a secret token protects it. With `--cluster`, the server runs as a job with one CPU.

    For example: `hpcflow tensorboard run1 run2`

    Parameters
    ----------
    runs
        Run folders, sweep folders or job ids. On OVHcloud, you can also give a storage container with logs, as
        `NAME@REGION`. Default: the latest run.
    port
        The port to use when the server runs on this computer. Default: any free port.
    no_auth
        Do not ask for a token. Anyone who can reach the address can then read the runs.
    """
    tensorboard.serve(runs, port, not no_auth, given(flags), _announce)


def _announce(board: tensorboard.Board) -> None:
    print(f"TensorBoard: {board.url}")
    if board.tunnel:
        print(f"From another machine, first open a tunnel: {board.tunnel}")
    print(f"End it with: {board.ending}", flush=True)
