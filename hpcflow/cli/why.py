import dataclasses
import json as json_module
from typing import Annotated

from cyclopts import Parameter

from hpcflow.api import why


def command(
    run: Annotated[
        str | None, Parameter(help="A run, a sweep, a job id or any job's log. Default: the latest run.")
    ] = None,
    /,
    *,
    cluster: str | None = None,
    json: bool = False,
) -> int:
    """Name the cause of a failure, and the fix. The exit status is 1 if there is one, and 3 if it is unknown.

    For example: `hpcflow why slurm-123.out --cluster pitzer-rhel9`

    Parameters
    ----------
    cluster
        The site whose modules the fix is to name. Default: the run's, or this host's.
    json
        Print JSON.
    """
    diagnosis = why.why(run, cluster=cluster)
    print(json_module.dumps(dataclasses.asdict(diagnosis), indent=2) if json else diagnosis)
    return {"none": 0, "unknown": 3}.get(diagnosis.cause, 1)
