"""What `hpcflow status` shows beyond a handle's `status`."""

from typing import Any

from hpcflow.api.handles import Run, Sweep
from hpcflow.lifecycle.outcome import SAVED_IN_A_CONTAINER
from hpcflow.runs.folder import RunFolder


def state_in_words(status: dict[str, Any]) -> str:
    """To programs, every unfinished run is `failed`. But stopping is the ordinary way to pause a container."""
    return "stopped" if status["reason"] == SAVED_IN_A_CONTAINER else str(status["state"]).replace("_", " ")


def progress(handle: Run | Sweep) -> str | None:
    """Rank 0's place in its epoch, if it tells of it."""
    from hpcflow.lifecycle.follow import progress_line

    attempt = RunFolder(handle.path).latest()[1]
    return progress_line(attempt) if attempt else None
