import sys
from typing import Annotated

from cyclopts import Parameter, validators

from hpcflow.api import boards
from hpcflow.cli.options import BoardFlags, given
from hpcflow.findings import InputError, warning
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.runs.lookup import find, runs_in
from hpcflow.runs.mirror import mirror_of


def command(
    *runs: str,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 0,
    no_auth: bool = False,
    flags: BoardFlags = None,
) -> None:
    """Serve live or finished runs to TensorBoard, read-only and behind a token. With --cluster, as a one-CPU job.

    For example: `hpcflow tensorboard run1 run2`

    Parameters
    ----------
    runs
        Run folders, sweeps or job ids. Default: the latest run.
    port
        For serving here. Default: a free one.
    no_auth
        Ask for no token, so that whoever reaches its address can read the runs.
    """
    folders, options = [folder for run in runs or [None] for folder in runs_in(find(run))], given(flags)
    as_job = options.get("cluster", "local") != "local"
    if port if as_job else set(options) - {"cluster"}:
        message = "--port is for serving here, and --time, --account and --partition are for a job"
        raise InputError("usage", message, "give --cluster for a job, and leave out the others")
    outcomes([folder for folder in folders if mirror_of(folder)])  # Fetches them.
    if no_auth:
        print(
            warning("tensorboard", "without a token, whoever reaches its address can read these runs"), file=sys.stderr
        )
    if as_job:
        _announce(boards.serve_as_job(folders, not no_auth, options))
    else:
        boards.serve_here(folders, port, not no_auth, _announce)


def _announce(board: boards.Board) -> None:
    print(f"TensorBoard: {board.url}")
    if board.tunnel:
        print(f"From another machine, first open a tunnel: {board.tunnel}")
    print(f"End it with: {board.ending}", flush=True)
