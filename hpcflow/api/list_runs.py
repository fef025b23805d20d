"""The runs below the current folder."""

import contextlib
from typing import TYPE_CHECKING, Any

from hpcflow.api.handles import overall, states_of
from hpcflow.findings import InputError
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.runs import lookup

if TYPE_CHECKING:
    import pandas

_RUN_COLUMNS = ("run", "workload", "cluster", "job_id", "state", "workers", "points")


def run_rows() -> list[dict[str, Any]]:
    nearby, readable, rows = lookup.nearby(), [], []
    for found in nearby:
        with contextlib.suppress(InputError):
            readable += [found] if found.runs()[0].plan else []
    try:
        rows = _rows(readable)  # With one question to Slurm for them all.
    except (InputError, OSError):  # One of them is damaged further in.
        for found in list(readable):
            try:
                rows += _rows([found])
            except (InputError, OSError):
                readable.remove(found)
    blank = dict.fromkeys(_RUN_COLUMNS)
    return rows + [
        blank | {"run": lookup.name_of(found), "state": "unreadable"} for found in nearby if found not in readable
    ]


def _rows(nearby: list[lookup.Found]) -> list[dict[str, Any]]:
    groups = {found: found.runs() for found in nearby}
    results = iter(outcomes([folder for folders in groups.values() for folder in folders]))
    rows = []
    for found, folders in groups.items():
        own, plan = [next(results) for _ in folders], folders[0].plan
        job_id, states = own[0].job_id and own[0].job_id.partition("_")[0], states_of(found, own)
        values = (
            lookup.name_of(found),
            plan.workload,
            plan.site,
            job_id,
            overall(states),
            len(own[0].workers),
            found.point_count,
        )
        rows.append(dict(zip(_RUN_COLUMNS, values, strict=True)))
    return rows


def list_runs() -> "pandas.DataFrame":
    """Return a DataFrame of the runs and sweeps in the current folder, newest first.

    hpcflow searches up to four levels of subfolders.
    """
    import pandas

    return pandas.DataFrame(run_rows(), columns=list(_RUN_COLUMNS))
