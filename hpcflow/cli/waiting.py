"""What `run`, `sweep` and `resume` do once their job is submitted."""

import contextlib
import importlib
import sys

from hpcflow.api.handles import Run, Sweep
from hpcflow.api.submitting import attend
from hpcflow.findings import Finding, InputError, error, warning
from hpcflow.lifecycle.outcome import Outcome, outcomes
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder, shell_path
from hpcflow.worker.format import items


def see_through(started: Run | Sweep, wait: bool) -> int:
    """Returns the exit status."""
    if not followed(started, wait):
        return 0
    from hpcflow.cli.frames import print_summary  # Only those who wait pay for it.

    print_summary(_folders(started), "run" if isinstance(started, Sweep) else "worker")
    none_done = isinstance(started, Run) and _tell_of_items(started)
    return explain(started) or int(none_done)


def _tell_of_items(run: Run) -> bool:
    """True if a pool got nothing done."""
    counts = run.status()["items"]
    if counts:
        tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        print(f"Items: {tally}. Each is a row of: hpcflow summary {shell_path(run.path)} --by item")
    if counts and "failed" in counts:
        first = next(row for row in items.rows(run.path, over=True) if row["state"] == "failed")
        message = f"{counts['failed']:,} input(s) failed, such as {first['input']!r}: {first['error']}"
        print(warning("map", message, "the same command tries only those again"), file=sys.stderr)
    return bool(counts) and "done" not in counts


def followed(started: Run | Sweep, wait: bool) -> bool:
    """False if it was left to its queue."""
    name, attended = shell_path(started.path), _folders(started)[0].plan.attended
    if not (wait or attended):
        print(started.path)
        print(f"See how it is doing with: hpcflow status {name}", file=sys.stderr)
        return False
    attend(_folders(started))
    try:
        importlib.import_module("pandas")  # For the summary, while there is nothing else to do.
        started.wait(progress=True)
    except KeyboardInterrupt:
        if not attended:  # Such a job is stopped as this passes up.
            with contextlib.suppress(OSError):  # The terminal may be gone.
                print(f"The job goes on. To end it: hpcflow cancel {name}", file=sys.stderr)
        raise
    except (InputError, OSError):
        lookup.check_still_there(started.path)
        raise
    return True


def explain(started: Run | Sweep) -> int:
    failed = [result for result in outcomes(_folders(started)) if result.state in ("failed", "cancelled")]
    if failed:
        from hpcflow.api.explaining import why

        print(f"\n{_failure(started, failed)}\n{why(started.path)}", file=sys.stderr)
    return int(bool(failed))


def _folders(started: Run | Sweep) -> list[RunFolder]:
    return lookup.runs_in(lookup.find(started.path))


def _failure(started: Run | Sweep, failed: list[Outcome]) -> Finding:
    if isinstance(started, Sweep):
        fix = f"run those again: hpcflow resume {shell_path(started.path)}"
        return error("job", f"{len(failed)} of {len(started.runs)} points failed", fix)
    result = failed[0]
    if result.cause is None:
        return error("job", f"the job was {result.state}")
    who = f"worker {result.culprit.rank}" if result.culprit else "the job"
    return error("job", f"{who} failed: {result.cause.removeprefix('error: ')}")
