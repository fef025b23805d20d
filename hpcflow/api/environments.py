"""The workers' environments, apart from any run."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hpcflow.api import PathLike
from hpcflow.findings import InputError, choose_from
from hpcflow.lifecycle.prepare import Prepared, prepare, request_for, tell
from hpcflow.places.transports.here import build_environment
from hpcflow.planning.setup_script import activation, cache_location
from hpcflow.runs import lookup


def create_environment(**options: Any) -> Path:
    """Build and check the environment that a run with these options would use, unless it is there. Returns it."""
    prepared = _prepared(options)
    tell(found for found in prepared.findings if found.part != "account")
    return build_environment(prepared.plans[0], {})


def environments(options: dict[str, Any]) -> dict[str, Path]:
    """Those in the cache that a run with these options would use."""
    plan = _prepared(options).plans[0]
    script = "\n".join([*cache_location(plan), 'echo "$HPCFLOW_CACHE_DIR"'])
    cache = Path(os.fsdecode(subprocess.check_output(["bash", "-c", script]).rstrip(b"\n")))
    return {path.name: path for path in sorted(cache.glob("environments/*")) if path.is_dir()}


def remove_environment(name: str, options: dict[str, Any]) -> Path:
    known = environments(options)
    if name not in known:
        raise InputError("environment", f"there is no environment {name!r}", choose_from(name, known))
    try:
        with FileLock(f"{known[name]}.lock", timeout=0):
            (known[name] / "ready").unlink(missing_ok=True)  # First, so that half of it is never taken for whole.
            shutil.rmtree(known[name])
    except Timeout:
        raise InputError("environment", f"{name} is being built", "wait for that to end") from None
    return known[name]


def activation_of(run: PathLike | None) -> str:
    """Lines that give bash a run's modules, variables and Python."""
    folder = lookup.find(run).runs()[0]
    return f"runtime={shlex.quote(str(folder.runtime))}\n{activation(folder.plan)}"


def _prepared(options: dict[str, Any]) -> Prepared:
    request, site = request_for("probe", (), options)
    return prepare([request], site, starts_here=False)
