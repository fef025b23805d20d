"""Spreads many inputs over a pool of workers."""

import ast
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcflow import interrupts, tasks
from hpcflow.api import PathLike
from hpcflow.api.handles import Run
from hpcflow.findings import InputError, choose_from
from hpcflow.lifecycle import submit
from hpcflow.lifecycle.outcome import fetch
from hpcflow.lifecycle.prepare import Prepared, prepare, request_for, resized
from hpcflow.lifecycle.resume import go_on_with
from hpcflow.lifecycle.wait import see_through
from hpcflow.places.returns import Need
from hpcflow.planning.plan import Plan
from hpcflow.planning.resources import pool_options
from hpcflow.projects import entry
from hpcflow.projects.snapshot import Snapshot
from hpcflow.runs import lookup
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror
from hpcflow.tasks.paths import anchored


@interrupts.undone_if_cut_short()
def map(
    function: PathLike,
    args: Sequence[object] = (),
    *,
    inputs: PathLike,
    model: Run | PathLike | None = None,
    workers: int | None = None,
    name: str | None = None,
    out: PathLike | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Run:
    """Process many inputs with a pool of workers, and return the `Run`.

    If you repeat the same call, hpcflow processes only the inputs that are not done yet.

    Parameters
    ----------
    function
        `"label"` to classify images, or the path of a script that defines a function `process(path)`.
    inputs
        A folder of files, or a text file with one input on each line.
    model
        The model that `"label"` uses: a `finetune` or `resnet50` run, or a folder that contains a model.
    workers
        The total number of workers. The default is 1.
    name
        The function in your script to call, if its name is not `process`. On the command line, this is `--function`.
    """
    if model is not None:
        args = ["--model", _model(model), *args]
    request, site = request_for(function, args, options, inputs=anchored(os.fspath(inputs)))
    request = resized(request, pool_options(site, workers, options))
    if tasks.start_of(request.workload)[0]:
        request = request.model_copy(update={"function": _function_in(request.workload, name)})
    prepared = prepare([request], site, starts_here=True)
    if earlier := _earlier(prepared, out):
        go_on_with(earlier, prepared.plans[0])
    folder = RunFolder((earlier or submit.start(prepared, None if out is None else Path(out))).path)
    see_through(folder, wait)
    return Run(folder.path)


def _model(model: PathLike) -> str:
    path = Path(model)
    if not (os.path.exists(os.path.expanduser(path)) or path.is_absolute() or str(path).startswith("~")):
        path = lookup.find(path).path  # A run's name, or its job's id.
    folder = RunFolder(path.expanduser().absolute())
    if folder.exists():  # It may have been trained in a cloud.
        fetch([folder], Need.PRODUCTS)
    return str(path)


def _function_in(script: str, name: str | None) -> str:
    try:
        path = Path(script).expanduser()
        if path.stat().st_size > entry.LIMIT_BYTES:
            raise ValueError("it is larger than the limit of 50 MiB")
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError) as failure:
        raise InputError("script", f"cannot read {script}: {failure}", "check its path, and correct it") from None
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]
    chosen = name or next((one for one in ("process", *defined[:1] * (len(defined) == 1)) if one in defined), None)
    if chosen is None or chosen not in defined:
        fix = f"give --function: {choose_from(name or '', defined)}" if defined else "add: def process(path): ..."
        raise InputError("script", f"{script} has no function {name or 'process'}", fix)
    return chosen


def _earlier(prepared: Prepared, out: PathLike | None) -> RunFolder | None:
    """A run of the same work in the same place, whatever its size."""
    plan, same = prepared.plans[0], ("workload", "arguments", "inputs", "function", "mounts", "site")
    for found in lookup.nearby() if out is None else [lookup.at(Path(out).expanduser().absolute())]:
        if not isinstance(found, RunFolder) or Mirror(found.path)["unreported"]:
            continue
        try:
            alike = all(getattr(found.plan, key) == getattr(plan, key) for key in same)
        except InputError:  # Somebody else's damaged folder.
            continue
        if alike and (prepared.code is None or _has_the_code(prepared.code, found, plan)):
            return found
    return None


def _has_the_code(code: Snapshot, earlier: RunFolder, plan: Plan) -> bool:
    """The list of inputs may have grown."""
    return code.has_the_code_of(earlier.code, but=Path(plan.mounts.get("inputs") or str(plan.inputs)).expanduser())
