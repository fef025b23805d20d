"""The same code, packages and settings, in a new run."""

from pathlib import Path
from typing import Any

from hpcflow import interrupts
from hpcflow.api import PathLike
from hpcflow.api.handles import Run, Sweep, open_run
from hpcflow.lifecycle.rerun import start_anew
from hpcflow.lifecycle.wait import see_through
from hpcflow.runs import lookup


@interrupts.undone_if_cut_short()
def rerun(
    run: PathLike | None = None, *, out: PathLike | None = None, wait: bool | None = None, **resources: Any
) -> Run | Sweep:
    """Repeat a run or a sweep from the beginning, in a new folder. Return the new `Run` or `Sweep`.

    The new run has the same code, packages and settings as the old one.
    """
    found = start_anew(lookup.find(run), None if out is None else Path(out), resources)
    see_through(found, wait)
    return open_run(found.path)
