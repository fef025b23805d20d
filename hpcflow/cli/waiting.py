"""What `run`, `sweep` and `resume` print once their job is submitted."""

import sys

from hpcflow.api import waiting
from hpcflow.api.handles import Run, Sweep
from hpcflow.findings import shell_path


def see_through(started: Run | Sweep, wait: bool) -> int:
    """Returns the exit status."""
    if not followed(started, wait):
        return 0
    from hpcflow.cli.frames import print_summary  # Only those who wait pay for it.

    with waiting.staying_there(started):
        if isinstance(started, Sweep):
            print_summary([started], "run")
            return explain(started)
        print_summary([started], "worker")
        none_done = _tell_of_items(started)
        return explain(started) or int(none_done)


def _tell_of_items(run: Run) -> bool:
    """True if a pool got nothing done."""
    counts = run.status()["items"]
    if not counts:
        return False
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    print(f"Items: {tally}. To list them: hpcflow summary {shell_path(run.path)} --by item")
    if found := waiting.failed_items(run):
        print(found, file=sys.stderr)
    return "done" not in counts


def followed(started: Run | Sweep, wait: bool) -> bool:
    if waiting.followed(started, wait):
        return True
    print(started.path)
    print(f"See how it is doing with: hpcflow status {shell_path(started.path)}", file=sys.stderr)
    return False


def explain(started: Run | Sweep) -> int:
    if found := waiting.failure(started):
        from hpcflow.api.why import why

        print(f"\n{found}\n{why(started.path)}", file=sys.stderr)
    return int(bool(found))
