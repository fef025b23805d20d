"""Shows what takes room, and frees what hpcflow made and nothing needs."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcflow.api import PathLike
from hpcflow.api.environments import cached, size_of
from hpcflow.findings import InputError
from hpcflow.lifecycle import cache
from hpcflow.runs import lookup, made
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lock import exclusively
from hpcflow.runs.mirror import Mirror

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]
_COLUMNS = ("kind", "name", "bytes", "removable_bytes", "removed", "note")


def clean(runs: Sequence[PathLike] | PathLike = (), *, yes: bool = False, **options: Any) -> "pandas.DataFrame":
    """Show how much disk space environments and runs use, and free that space.

    The result is a DataFrame with one row for each environment or run. Its columns are `kind`, `name`, `bytes`,
    `removable_bytes`, `removed` and `note`.

    Parameters
    ----------
    runs
        Finished runs or sweeps. hpcflow removes its own files from these folders. If you name no run, hpcflow removes
        the environments that no job needs.
    yes
        Really remove the files. Without this, hpcflow changes nothing.
    """
    import pandas

    return pandas.DataFrame(rows(runs, yes, options), columns=list(_COLUMNS))


def rows(runs: Sequence[PathLike] | PathLike, yes: bool, options: dict[str, Any]) -> list[Row]:
    named = [runs] if isinstance(runs, str | os.PathLike) else runs
    if named:
        found = list(dict.fromkeys(map(lookup.find, named)))
        for one in found:
            if isinstance(one, RunFolder) and one.top != one.path:
                raise InputError("clean", f"{one.shell_path} is a point of a sweep", "name the whole sweep")
        return [_of_run(one, yes) for one in found]
    environments = [one for one in cached(options) if one.is_ours]
    needed = cache.in_use(environments)
    listing = [_of_environment(one, needed.get(one.path.name), yes) for one in environments]
    kept = "kept; to remove it, name it"
    return listing + [_row("run", lookup.name_of(one), size_of(one.path), 0, False, kept) for one in lookup.nearby()]


def _row(*values: object) -> Row:
    return dict(zip(_COLUMNS, values, strict=True))


def _of_environment(environment: cache.Cached, need: str | None, yes: bool) -> Row:
    size = size_of(environment.path, *environment.packs())
    need = need or ("it is being built" if cache.is_being_built(environment) else None)
    if need:
        return _row("environment", environment.path.name, size, 0, False, f"in use: {need}")
    if yes:
        cache.remove(environment)
    return _row("environment", environment.path.name, size, size, yes, "built again when a run needs it")


def _of_run(found: lookup.Found, yes: bool) -> Row:
    name, size, runs = lookup.name_of(found), size_of(found.path), found.runs()
    with exclusively(runs[0]):
        if any(map(cache.needs_its_files, found.members())) or cache.is_queued(runs):
            return _row("run", name, size, 0, False, "kept: it is not known to be over")
        (ours, others), host = made.sorted_out(found), Mirror(found.path)["host"]
        removable, notes = _sizes(ours), []
        if others:
            first = others[0].relative_to(found.path)
            notes.append(f"{len(others):,} file(s) that hpcflow did not create are kept, such as {first}")
        if host:
            notes.append(f"its copy at {host}:{Mirror(found.path)['folder']} is kept")
        if yes:
            _remove(found.path, ours)
    return _row("run", name, size, removable, yes, "; ".join(notes) or None)


def _sizes(paths: Iterable[Path]) -> int:
    return sum(path.lstat().st_blocks * 512 for path in paths)


def _remove(top: Path, paths: list[Path]) -> None:
    # What makes it a run goes last, so that a removal that was cut short can be repeated.
    for path in sorted(paths, key=lambda path: path.name in ("plan.json", "sweep.json", "snapshot.json")):
        path.unlink()
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):  # Something of the user's is in it.
            os.rmdir(folder)
