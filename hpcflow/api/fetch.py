"""Brings what a job has written on a cluster or in a cloud to its folder here."""

import fnmatch
import logging
from collections.abc import Sequence
from pathlib import Path

from hpcflow import places
from hpcflow.api import PathLike
from hpcflow.findings import InputError, shell_path
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.places import returns
from hpcflow.runs import lookup
from hpcflow.worker.format import folders, manifest


def fetch(run: PathLike | None = None, patterns: Sequence[str] | str = ()) -> list[Path]:
    """Download the models, checkpoints and other files of a run or a sweep. Return their paths on this computer.

    A run that is already on this computer has nothing to download, so the list is empty.

    Parameters
    ----------
    patterns
        Names of files or folders, which can contain `*` and `?`. The default is everything that the job wrote.
    """
    found, log = lookup.find(run), logging.getLogger("hpcflow")
    first, globs = found.runs()[0], [patterns] if isinstance(patterns, str) else list(patterns)
    transport = places.scheduler_of(first).transport
    if not transport.is_copy:
        own = first.plan.task.users_code and first.plan.settings is None and folders.recorded(first.path)
        more = f". The files that its code wrote are in {own.resolve()}" if own else ""
        log.info("%s is on this machine, so there is nothing to fetch%s.", found.shell_path, more)
        return []
    submitted, below = set(manifest.read(first.path).get("files", [])), found.path.relative_to(first.top).parts

    def is_wanted(name: str) -> bool:
        parts = tuple(name.split("/"))
        return parts[: len(below)] == below and returns.is_product(name, submitted) and _matches(parts, globs)

    if not all(result.finished for result in outcomes(found.runs())):
        log.info("The run has not finished, so these files may still change.")
    paths = transport.bring(first, is_wanted)
    if globs and not paths:
        message = f"{found.shell_path} has no file that matches {' or '.join(globs)}"
        raise InputError("fetch", message, f"to fetch all files: hpcflow fetch {shell_path(found.path)}")
    return paths


def _matches(parts: tuple[str, ...], globs: list[str]) -> bool:
    """A pattern may name a file or a folder, at any depth."""
    pieces = ["/".join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end)]
    return not globs or any(fnmatch.fnmatchcase(piece, glob.strip("/")) for glob in globs for piece in pieces)
