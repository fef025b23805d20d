import sys

from hpcflow import api
from hpcflow.analysis.examining import examine_worker
from hpcflow.analysis.outcome import Outcome, outcome
from hpcflow.cli.options import Arguments, Flags, Out, given
from hpcflow.cli.tables import print_summary
from hpcflow.findings import HpcflowError
from hpcflow.runs.folder import RunFolder
from hpcflow.worker import records


def command(workload: str, /, *args: Arguments, flags: Flags = None, out: Out = None, wait: bool = False) -> None:
    """Plan, check and submit a job.

    For example: `hpcflow run mnist --cluster pitzer --nodes 2 --wait -- --model softmax`

    Parameters
    ----------
    workload
        mnist, or a run folder to submit as it is.
    wait
        Follow the job to its end and print its summary. Local runs always do.
    """
    started = api.run(workload, args, out=out, wait=False, **given(flags))
    folder = RunFolder(started.path)
    local = folder.plan.scheduler == "local"
    if not (wait or local):
        print(started.path)
        print(f"See how it is doing with: hpcflow summary {folder.shell_path}", file=sys.stderr)
        return
    try:
        started.wait(progress=True)
    except KeyboardInterrupt:
        if local:
            started.cancel()
            started.wait()
        print("Stopped." if local else f"The job goes on. To end it: scancel {started.job_id}", file=sys.stderr)
        raise
    print_summary([folder], "worker")
    result = outcome(folder)
    if result.state != "completed":
        if folder.plan.gpus_per_node:
            _print_clashes(result)
        raise _failure(result)


def _print_clashes(result: Outcome) -> None:
    """Where TensorFlow had no GPU or did not get as far, the node's examination may say why."""
    if (
        result.attempt
        and result.culprit
        and not (result.attempt.worker(result.culprit.rank) / records.TRAINING).exists()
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
