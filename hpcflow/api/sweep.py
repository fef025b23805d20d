"""Runs many settings as one job array."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcflow import interrupts, places
from hpcflow.api import PathLike
from hpcflow.api.handles import Sweep
from hpcflow.findings import InputError
from hpcflow.lifecycle import submit
from hpcflow.lifecycle.after import waiting_for
from hpcflow.lifecycle.create import Group
from hpcflow.lifecycle.prepare import prepare, request_for
from hpcflow.lifecycle.wait import see_through
from hpcflow.planning import points as sweeps
from hpcflow.planning.points import parse_grid as parse_grid
from hpcflow.runs import lookup
from hpcflow.runs.sweep import SweepFolder

if TYPE_CHECKING:
    import pandas


@interrupts.undone_if_cut_short()
def sweep(
    workload: PathLike,
    args: Sequence[object] = (),
    *,
    grid: Mapping[str, Iterable[object]] | None = None,
    settings: "PathLike | pandas.DataFrame | Sequence[Mapping[str, object]] | None" = None,
    parallel: int | None = None,
    out: PathLike | None = None,
    after: PathLike | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Sweep:
    """Run the same code with many different settings, as one job array. Return the `Sweep`.

    Parameters
    ----------
    grid
        A dict from the name of each setting to its values. The sweep tries every combination.
    settings
        One row for each point: the path of a CSV file, a pandas DataFrame or a list of dicts.
    parallel
        How many points can run at the same time. The default is 8 on a cluster and 1 on this computer.
    """
    if parallel is not None and not 1 <= parallel <= sweeps.MOST_POINTS:
        raise InputError("sweep", f"--parallel is {parallel}", f"give a number from 1 to {sweeps.MOST_POINTS}")
    points = sweeps.points(_rows(settings), grid or {})
    earlier = None if after is None else waiting_for(lookup.find(after))
    request, site = request_for(workload, args, options)
    requests = [request.model_copy(update={"settings": one}) for one in points]
    prepared = prepare(requests, site, starts_here=True, sweeps=True)
    group = Group(SweepFolder, parallel or places.scheduler_named(site.scheduler).usual_parallel)
    found = submit.start(prepared, None if out is None else Path(out), group, earlier)
    see_through(found, wait)
    return Sweep(found.path)


def _rows(settings: Any) -> Sequence[Mapping[str, object]]:
    if isinstance(settings, str | os.PathLike):
        return sweeps.read_table(Path(settings).expanduser())
    if hasattr(settings, "to_dict"):
        return list(settings.convert_dtypes().astype(object).where(settings.notna(), None).to_dict("records"))
    return list(settings or [])
