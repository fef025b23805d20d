"""What `hpcflow status` shows beyond a handle's `status`."""

from hpcflow.api.handles import Run, Sweep
from hpcflow.runs.folder import RunFolder


def progress(handle: Run | Sweep) -> str | None:
    """Rank 0's place in its epoch, if it tells of it."""
    from hpcflow.lifecycle.follow import progress_line

    attempt = RunFolder(handle.path).latest()[1]
    return progress_line(attempt) if attempt else None
