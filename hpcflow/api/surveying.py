"""sites discover, sites check and lint."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hpcflow.findings import Finding, InputError
from hpcflow.linter import LintFinding

if TYPE_CHECKING:
    from hpcflow.api.preparing import PathLike


def discover_site(*, probe: bool = False, account: str | None = None) -> str:
    """The text of a site file for the cluster that this machine belongs to."""
    from hpcflow.discovery.draft import discover

    return discover(probe, account)


def check_site(cluster: "PathLike | None" = None) -> list[Finding]:
    """What has drifted between a site file and the cluster that this machine belongs to."""
    from hpcflow.config import with_defaults
    from hpcflow.discovery import draft, drift
    from hpcflow.sites import modules
    from hpcflow.sites.loader import load_site

    site = load_site(with_defaults({"cluster": cluster}).cluster)
    if site.scheduler != "slurm":
        raise InputError("site", f"the site {site.name} describes no Slurm cluster", "name the one to check")
    return list(dict.fromkeys(drift.compare(site, draft.live_inventory(), modules.catalogue())))


def lint(script: "PathLike", *, cluster: "PathLike | None" = None) -> list[LintFinding]:
    """Check anybody's batch script, without running or changing it."""
    from hpcflow.linter.rules import check

    if not cluster:
        return check(Path(script).expanduser(), None)
    from hpcflow.sites.loader import load_site

    return check(Path(script).expanduser(), load_site(os.fspath(cluster)))
