"""What `run`, `sweep` and `resume` do once their job is submitted."""

import sys

from hpcflow.analysis.examining import examine_worker
from hpcflow.analysis.outcome import Outcome, outcomes
from hpcflow.api import Run, Sweep
from hpcflow.cli.tables import print_summary
from hpcflow.findings import HpcflowError
from hpcflow.runs import finding
from hpcflow.runs.folder import read_json, shell_path
from hpcflow.worker import records


def see_through(started: Run | Sweep, wait: bool) -> None:
    folders, name = finding.runs_in(finding.find(started.path)), shell_path(started.path)
    local = folders[0].plan.scheduler == "local"
    if not (wait or local):
        print(started.path)
        print(f"See how it is doing with: hpcflow status {name}", file=sys.stderr)
        return
    try:
        started.wait(progress=True)
    except KeyboardInterrupt:
        if local:
            started.cancel()
            started.wait()
        print("Stopped." if local else f"The job goes on. To end it: hpcflow cancel {name}", file=sys.stderr)
        raise
    print_summary(folders, "run" if isinstance(started, Sweep) else "worker")
    failed = [result for result in outcomes(folders) if result.state != "completed"]
    if failed and isinstance(started, Sweep):
        raise HpcflowError(
            "job", f"{len(failed)} of {len(folders)} points failed", f"run those again: hpcflow resume {name}"
        )
    if failed:
        if folders[0].plan.gpus_per_node:
            _print_clashes(failed[0])
        raise _failure(failed[0])


def _print_clashes(result: Outcome) -> None:
    """Where TensorFlow had no GPU or did not get as far, the node's examination may say why."""
    if (
        result.attempt
        and result.culprit
        and not read_json(result.attempt.worker(result.culprit.rank) / records.TRAINING)
    ):
        report = examine_worker(result.attempt, result.culprit.rank)
        if errors := [found for found in (report.findings if report else []) if found.severity == "error"]:
            print("\nOn that worker's node:", *errors, sep="\n", file=sys.stderr)


def _failure(result: Outcome) -> HpcflowError:
    if result.log is None:
        return HpcflowError("job", f"the job was {result.state}")
    if tail := records.last_lines(result.log, 12):
        print(f"\nThe end of {result.log}:", *(f"  | {line}" for line in tail.splitlines()), sep="\n", file=sys.stderr)
    cause = str(result.cause).removeprefix("error: ")
    return HpcflowError(
        "job", f"worker {result.culprit.rank} failed: {cause}" if result.culprit else f"the job failed: {cause}"
    )
