"""Checks anybody's batch script."""

import os
from pathlib import Path

from hpcflow.api import PathLike
from hpcflow.linter import LintFinding


def lint(script: PathLike, *, cluster: PathLike | None = None) -> list[LintFinding]:
    """Check any Slurm batch script for mistakes, without running or changing it.

    The result is a list of `Finding` objects. Each of them also has a `rule` and a `line` number.

    Parameters
    ----------
    script
        The path of the batch script.
    cluster
        Also check the script against the limits and modules of this cluster.
    """
    from hpcflow.linter.rules import check

    if not cluster:
        return check(Path(script).expanduser(), None)
    from hpcflow.sites.loader import load_site

    return check(Path(script).expanduser(), load_site(os.fspath(cluster)))
