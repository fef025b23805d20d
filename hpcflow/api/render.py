"""Writes a run folder, and starts nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcflow import places
from hpcflow.api import PathLike
from hpcflow.api.handles import Run
from hpcflow.lifecycle import workdir
from hpcflow.lifecycle.create import create
from hpcflow.lifecycle.prepare import prepare, request_for
from hpcflow.runs.folder import RunFolder


def render(workload: PathLike, args: Sequence[object] = (), *, out: PathLike | None = None, **options: Any) -> Run:
    """Write a run folder and return its `Run`. This submits nothing and installs nothing."""
    request, site = request_for(workload, args, options)
    prepared = prepare([request], site, starts_here=False)
    folder = RunFolder(create(prepared, None if out is None else Path(out)).path)
    workdir.on_rendering(folder, prepared.code)
    return Run(folder.path)


def how_to_start(rendered: Run) -> str:
    folder = RunFolder(rendered.path)
    return places.scheduler_of(folder).advice(folder)
