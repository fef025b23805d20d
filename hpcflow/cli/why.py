import dataclasses
import json as json_module
from typing import Annotated

from cyclopts import Parameter

from hpcflow.api import why
from hpcflow.cli.switches import Json


def command(
    run: Annotated[
        str | None, Parameter(help="A run, a sweep, a job id, or the log file of any job. Default: the latest run.")
    ] = None,
    /,
    *,
    cluster: str | None = None,
    json: Json = False,
) -> int:
    """Explain why a job failed, and how to fix it.

    The exit status is 0 if hpcflow found no failure, 1 if it found the cause, and 3 if the cause is unknown.

    For example: `hpcflow why slurm-123.out --cluster pitzer-rhel9`

    Parameters
    ----------
    cluster
        The cluster that ran the job, so that the fix can name its modules. Default: the cluster of the run, or else the
        cluster that you are logged in to.
    """
    diagnosis = why.why(run, cluster=cluster)
    print(json_module.dumps(dataclasses.asdict(diagnosis), indent=2) if json else diagnosis)
    return {"none": 0, "unknown": 3}.get(diagnosis.cause, 1)
