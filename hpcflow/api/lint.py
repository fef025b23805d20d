"""Checks anybody's batch script."""

import os
from pathlib import Path

from hpcflow.api import PathLike
from hpcflow.linter import LintFinding


def lint(script: PathLike, *, cluster: PathLike | None = None) -> list[LintFinding]:
    """Check anybody's batch script, without running or changing it."""
    from hpcflow.linter.rules import check

    if not cluster:
        return check(Path(script).expanduser(), None)
    from hpcflow.sites.loader import load_site

    return check(Path(script).expanduser(), load_site(os.fspath(cluster)))
