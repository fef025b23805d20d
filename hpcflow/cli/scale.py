import re
import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from hpcflow.api import handles, scale
from hpcflow.api.waiting import staying_there
from hpcflow.cli.frames import print_frame
from hpcflow.cli.options import After, Arguments, Out, ScaleFlags, given
from hpcflow.cli.waiting import explain, followed
from hpcflow.findings import InputError, shell_path


def command(
    workload: str,
    /,
    *args: Arguments,
    nodes: Annotated[str | None, Parameter(alias="-N")] = None,
    workers_per_node: str | None = None,
    flags: ScaleFlags = None,
    out: Out = None,
    after: After = None,
    wait: bool = False,
    format: Literal["table", "csv", "json"] = "table",
) -> int:
    """Measure how much faster your training is on more nodes.

    hpcflow runs the training once at each size. It then shows the speed-up as a table and a plot, and recommends a
    size.

    For example: `hpcflow scale train.py --cluster pitzer-rhel9 --nodes 1,2,4,8 --wait`

    Parameters
    ----------
    workload
        Anything that `hpcflow run` accepts. Give the folder of an earlier scaling study to see its table.
    nodes
        The numbers of nodes to try, separated by commas.
    workers_per_node
        The number of workers on each node, or several numbers separated by commas.
    wait
        Wait until all jobs end, then print the table. hpcflow always waits for a local study.
    format
        How to print the table. Default: `table`.
    """
    study = None if nodes or workers_per_node else scale.earlier_study(workload)
    if study is None:
        sizes = {"nodes": _numbers("nodes", nodes), "workers_per_node": _numbers("workers-per-node", workers_per_node)}
        study = scale.scale(workload, args, out=out, after=after, wait=False, **sizes, **given(flags))
        if not followed(study, wait):
            print(f"See the results with: hpcflow scale {shell_path(study.path)}", file=sys.stderr)
            return 0
    elif wait:
        followed(study, wait)
    with staying_there(study):
        _show(study, format)
        return explain(study)


def _numbers(name: str, typed: str | None) -> list[int]:
    words = re.findall(r"[^\s,;]+", typed or "")
    if not all(re.fullmatch(r"[0-9]{1,6}", word) for word in words):
        raise InputError("usage", f"--{name} {typed} is not a list of numbers", f"give one such as --{name} 1,2,4")
    return list(map(int, words))


def _show(study: handles.Sweep, format: str) -> None:
    frame = study.scaling()
    print_frame(frame, format, hidden={"run", "basis", "recommended", "epoch_seconds"})
    recommendation, plot = scale.conclusion(study, frame)
    print(f"\n{recommendation}", file=sys.stdout if format == "table" else sys.stderr)
    if plot:
        print(f"The plot is {shell_path(plot)}", file=sys.stderr)
