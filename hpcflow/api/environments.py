"""The workers' environments, apart from any run."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from hpcflow import shipped
from hpcflow.api import PathLike
from hpcflow.findings import InputError, choose_from, shell_path
from hpcflow.lifecycle import cache
from hpcflow.lifecycle.prepare import Prepared, prepare, prepare_environment, request_for, tell
from hpcflow.places.transports.here import build_environment
from hpcflow.planning.setup_script import activation
from hpcflow.runs import lookup, writer
from hpcflow.runs.made import files_in


def create_environment(**options: Any) -> Path:
    """Build and check the environment that a run with these options would use, and return its path.

    If the environment already exists, hpcflow does not build it again.
    """
    prepared = (
        prepare_environment(options, starts_here=False) if options.get("engine") == "none" else _prepared(options)
    )
    tell(found for found in prepared.findings if found.part not in ("account", "limits"))
    with tempfile.TemporaryDirectory() as folder:
        writer.copy_packages(Path(folder), prepared.local_packages)
        return build_environment(prepared.plans[0], {}, Path(folder))


def cached(options: dict[str, Any]) -> list[cache.Cached]:
    """Those in the cache that a run with these options would use."""
    return cache.listed(
        cache.folder_for(prepare_environment(options | {"requirements": ""}, starts_here=False).plans[0])
    )


def environment_rows(options: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": one.path.name,
            "state": "ready" if one.is_ready else "unfinished",
            "bytes": size_of(one.path, *one.packs()),
            "packages": one.contents(),
            "runs": list(dict.fromkeys(shell_path(cache.top_of(run)) for run in one.runs())),
            "folder": str(one.path),
        }
        for one in cached(options)
    ]


def size_of(folder: Path, *beside_it: Path) -> int:
    """On the disk. A file that is linked twice counts once."""
    sizes = {}
    for path in [*files_in(folder), *beside_it]:
        try:
            facts = os.lstat(path)
        except OSError:  # A job has just removed it.
            continue
        sizes[facts.st_ino] = facts.st_blocks * 512
    return sum(sizes.values())


def remove_environment(name: str, options: dict[str, Any]) -> Path:
    known = {one.path.name: one for one in cached(options)}
    if name not in known:
        raise InputError("environment", f"there is no environment {name!r}", choose_from(name, known))
    cache.remove(known[name])
    return known[name].path


def activation_of(run: PathLike | None) -> str:
    """Lines that give bash a run's modules, variables and Python."""
    folder = lookup.find(run).runs()[0]
    startup = shlex.quote(str(shipped.PACKAGE / "worker/project/startup"))  # A run of the first release has none.
    return f"runtime={shlex.quote(str(folder.runtime))}\n{activation(folder.plan, startup)}"


def _prepared(options: dict[str, Any]) -> Prepared:
    request, site = request_for("probe", (), options)
    return prepare([request], site, starts_here=False)
