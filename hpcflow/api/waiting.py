"""Following a job that a command has just submitted, and what went wrong in it."""

from contextlib import AbstractContextManager

from hpcflow.api.handles import Run, Sweep
from hpcflow.findings import Finding, error, warning
from hpcflow.lifecycle.outcome import outcomes, unfinished_points
from hpcflow.lifecycle.wait import see_through
from hpcflow.places.returns import Need
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder


def followed(started: Run | Sweep, wait: bool) -> bool:
    """False if it was left to its queue."""
    return see_through(lookup.check_still_there(started.path), wait or None, progress=True)


def staying_there(started: Run | Sweep) -> AbstractContextManager[None]:
    return lookup.staying_there(started.path)


def failure(started: Run | Sweep) -> Finding | None:
    found = lookup.check_still_there(started.path)
    results = outcomes(runs := found.runs(), Need.CAUSE)
    failed = [result for result in results if result.state in ("failed", "cancelled")]
    if not failed:
        return None
    if runs != [found]:
        fix = f"run those again: hpcflow resume {found.shell_path}"
        return error("job", unfinished_points(results), fix)
    (result,) = failed
    if result.cause is None:
        return error("job", f"the job was {result.state}")
    who = f"worker {result.culprit.rank}" if result.culprit else "the job"
    return error("job", f"{who} failed: {result.cause.removeprefix('error: ')}")


def failed_items(run: Run) -> Finding | None:
    rows = RunFolder(run.path).plan.task.items(run.path, over=True) or []
    failed = [row for row in rows if row["state"] == "failed"]
    if not failed:
        return None
    message = f"{len(failed):,} input(s) failed, such as {failed[0]['input']!r}: {failed[0]['error']}"
    return warning("map", message, "repeat the same command to try only those inputs again")
