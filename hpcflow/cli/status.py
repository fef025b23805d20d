import json as json_module

from hpcflow.api import handles
from hpcflow.api.status import progress, state_in_words
from hpcflow.cli.options import RunName
from hpcflow.cli.switches import Json


def command(run: RunName = None, /, *, json: Json = False) -> int:
    """Show the state of a run or a sweep. If the job is waiting, show why.

    The exit status is 1 if the run failed or was cancelled. It is 3 if hpcflow could not reach the cluster or cloud.

    For example: `hpcflow status myrun`
    """
    handle = handles.open_run(run)
    status = handle.status()
    if json:
        print(json_module.dumps(status, indent=2))
    else:
        print(f"{status['run']}: {state_in_words(status)}")
        so_far = progress(handle) if status["state"] == "running" else None
        for name, value in (status | {"progress": so_far}).items():
            if isinstance(value, dict):
                value = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in value.items())
            if value is not None and name not in ("run", "state", "stale"):
                print(f"  {name.replace('_', ' ')}: {value}")
    return 3 if status["stale"] else int(status["state"] in ("failed", "cancelled"))
