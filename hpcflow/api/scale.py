"""Runs a workload at several sizes."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcflow import interrupts
from hpcflow.api import PathLike
from hpcflow.api.handles import Sweep
from hpcflow.findings import InputError
from hpcflow.lifecycle import submit
from hpcflow.lifecycle.after import waiting_for
from hpcflow.lifecycle.create import Group
from hpcflow.lifecycle.prepare import prepare, request_for, resized
from hpcflow.lifecycle.wait import see_through
from hpcflow.runs import lookup
from hpcflow.runs.sweep import StudyFolder, SweepFolder

if TYPE_CHECKING:
    import pandas

_MOST_SIZES = 64


@interrupts.undone_if_cut_short()
def scale(
    workload: PathLike,
    args: Sequence[object] = (),
    *,
    nodes: Sequence[int] = (),
    workers_per_node: Sequence[int] | int = (),
    out: PathLike | None = None,
    after: PathLike | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Sweep:
    """Run the same training at several sizes, and return this scaling study as a `Sweep`.

    `Sweep.scaling()` returns the table of results.

    Parameters
    ----------
    nodes
        The numbers of nodes to try.
    workers_per_node
        The number of workers on each node, or several numbers to try.
    """
    axes = {"nodes": nodes, "workers_per_node": workers_per_node}
    lists = {
        name: sorted({values} if isinstance(values, int) else set(values)) for name, values in axes.items() if values
    }
    sizes = [dict(zip(lists, size, strict=True)) for size in itertools.product(*lists.values())]
    if not 2 <= len(sizes) <= _MOST_SIZES:
        fix = "use --nodes 1,2,4 or, on one machine, --workers-per-node 1,2"
        raise InputError(
            "scale", f"a scaling study needs 2 to {_MOST_SIZES} sizes, not {len(sizes) * bool(lists)}", fix
        )
    earlier = None if after is None else waiting_for(lookup.find(after))
    request, site = request_for(workload, args, options)
    requests = [
        resized(request, size).model_copy(update={"settings": {name: str(value) for name, value in size.items()}})
        for size in sizes
    ]
    prepared = prepare(requests, site, starts_here=True)
    found = submit.start(prepared, None if out is None else Path(out), Group(StudyFolder, parallel=1), earlier)
    see_through(found, wait)
    return Sweep(found.path)


def earlier_study(folder: str) -> Sweep | None:
    return Sweep(folder) if SweepFolder(Path(folder)).exists() else None


def conclusion(study: Sweep, table: "pandas.DataFrame") -> tuple[str, Path | None]:
    """The size that is recommended, and the plot, which is written if any size has been measured."""
    from hpcflow.reports.scaling_plot import save
    from hpcflow.results.scaling import recommendation
    from hpcflow.results.table import present

    rows, plot = present(table), study.path / "scaling.png"
    if measured := [row for row in rows if "speedup" in row]:
        save(measured, plot)
    return recommendation(rows), plot if measured else None
