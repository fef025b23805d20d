import re
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from hpcflow.api import handles, sweeping
from hpcflow.cli.frames import print_frame
from hpcflow.cli.options import Arguments, Out, ScaleFlags, given
from hpcflow.cli.waiting import explain, followed
from hpcflow.findings import InputError
from hpcflow.runs import lookup
from hpcflow.runs.folder import shell_path
from hpcflow.runs.sweep import SweepFolder


def command(
    workload: str,
    /,
    *args: Arguments,
    nodes: Annotated[str | None, Parameter(alias="-N")] = None,
    workers_per_node: str | None = None,
    flags: ScaleFlags = None,
    out: Out = None,
    wait: bool = False,
    format: Literal["table", "csv", "json"] = "table",
) -> int:
    """Run a workload at several sizes, tabulate and plot its speed-up, and recommend a size.

    For example: `hpcflow scale train.py --cluster pitzer-rhel9 --nodes 1,2,4,8 --wait`

    Parameters
    ----------
    workload
        A built-in workload or a script; or the folder of an earlier study, to tabulate it.
    nodes
        The numbers of nodes, with commas.
    workers_per_node
        One number, or several with commas.
    wait
        Follow the jobs to their end. Local studies always do.
    format
        Default: table.
    """
    if nodes or workers_per_node or not SweepFolder(Path(workload)).exists():
        sizes = {"nodes": _numbers("nodes", nodes), "workers_per_node": _numbers("workers-per-node", workers_per_node)}
        study = sweeping.scale(workload, args, out=out, wait=False, **sizes, **given(flags))
        if not followed(study, wait):
            print(f"Tabulate it with: hpcflow scale {shell_path(study.path)}", file=sys.stderr)
            return 0
    else:
        study = handles.Sweep(lookup.find(workload).path)
        if wait:
            followed(study, wait)
    _show(study, format)
    return explain(study)


def _numbers(name: str, typed: str | None) -> list[int]:
    words = re.findall(r"[^\s,;]+", typed or "")
    if not all(re.fullmatch(r"[0-9]{1,6}", word) for word in words):
        raise InputError("usage", f"--{name} {typed} is not a list of numbers", f"give one such as --{name} 1,2,4")
    return list(map(int, words))


def _show(study: handles.Sweep, format: str) -> None:
    from hpcflow.reports.content import scaling as chart
    from hpcflow.results.scaling import recommendation
    from hpcflow.results.summary import present

    frame = study.scaling()
    print_frame(frame, format, hidden={"run", "basis", "recommended"})
    rows, plot = present(frame), study.path / "scaling.png"
    print(f"\n{recommendation(rows)}", file=sys.stdout if format == "table" else sys.stderr)
    if measured := [row for row in rows if "speedup" in row]:
        chart(measured).save_png(plot)
        print(f"The plot is {shell_path(plot)}", file=sys.stderr)
