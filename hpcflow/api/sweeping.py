"""sweep and scale."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcflow import interrupts
from hpcflow.api.handles import Sweep
from hpcflow.api.preparing import PathLike, Prepared, prepare
from hpcflow.api.starting import folder_for, unsubmitted, waited
from hpcflow.api.submitting import confirm, submit_points
from hpcflow.findings import InputError
from hpcflow.planning import points as sweeps
from hpcflow.runs import writer
from hpcflow.runs.lock import exclusively
from hpcflow.runs.sweep import SweepFolder

if TYPE_CHECKING:
    import pandas

_MOST_SIZES = 64


def sweep(
    workload: PathLike,
    args: Sequence[object] = (),
    *,
    grid: Mapping[str, Iterable[object]] | None = None,
    settings: "PathLike | pandas.DataFrame | Sequence[Mapping[str, object]] | None" = None,
    parallel: int | None = None,
    out: PathLike | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Sweep:
    """Run a workload once for each setting, as one job array with at most `parallel` points running."""
    if parallel is not None and not 1 <= parallel <= sweeps.MOST_POINTS:
        raise InputError("sweep", f"--parallel is {parallel}", f"give a number from 1 to {sweeps.MOST_POINTS}")
    prepared = prepare(os.fspath(workload), args, options, True, sweeps.points(_rows(settings), grid or {}))
    parallel = parallel or (1 if prepared.plans[0].scheduler == "local" else 8)
    return _start_sweep(prepared, parallel, out, wait, scales=False)


def scale(
    workload: PathLike,
    args: Sequence[object] = (),
    *,
    nodes: Sequence[int] = (),
    workers_per_node: Sequence[int] | int = (),
    out: PathLike | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Sweep:
    """Run a workload at each size. `Sweep.scaling()` gives the table."""
    axes = {"nodes": nodes, "workers_per_node": workers_per_node}
    lists = {
        name: sorted({values} if isinstance(values, int) else set(values)) for name, values in axes.items() if values
    }
    sizes = [dict(zip(lists, size, strict=True)) for size in itertools.product(*lists.values())]
    if not 2 <= len(sizes) <= _MOST_SIZES:
        fix = "use --nodes 1,2,4 or, on one machine, --workers-per-node 1,2"
        raise InputError(
            "scale", f"a scaling study takes 2 to {_MOST_SIZES} sizes, not {len(sizes) * bool(lists)}", fix
        )
    each = [prepare(os.fspath(workload), args, options | size, starts_here=True) for size in sizes]
    plans = [
        prepared.plans[0].model_copy(update={"settings": {name: str(value) for name, value in size.items()}})
        for prepared, size in zip(each, sizes, strict=True)
    ]
    return _start_sweep(replace(each[-1], plans=plans), 1, out, wait, scales=True)


@interrupts.undone_if_cut_short()
def _start_sweep(prepared: Prepared, parallel: int, out: PathLike | None, wait: bool | None, scales: bool) -> Sweep:
    def create(path: Path | None) -> SweepFolder:
        return writer.create_sweep(prepared.plans, parallel, path, prepared.code, scales)

    folder = SweepFolder(folder_for(prepared, out, create))
    with exclusively(folder.point(0)):
        if points := unsubmitted(folder.points()):
            submit_points(folder, points)
    confirm(folder.point(0))
    return waited(Sweep(folder.path), folder.point(0), wait)


def _rows(settings: Any) -> Sequence[Mapping[str, object]]:
    if isinstance(settings, str | os.PathLike):
        return sweeps.read_table(Path(settings).expanduser())
    if hasattr(settings, "to_dict"):
        return list(settings.convert_dtypes().astype(object).where(settings.notna(), None).to_dict("records"))
    return list(settings or [])
