"""Tries a site for real, and writes the corrections that made it work."""

import contextlib
import itertools
import os
from pathlib import Path

from hpcflow import places
from hpcflow.api import PathLike
from hpcflow.api.sites import new_site_file, write_site_file
from hpcflow.checkup.candidate import Candidate
from hpcflow.checkup.ladder import Ladder
from hpcflow.checkup.login import Login, OverSsh
from hpcflow.checkup.report import DoctorReport as DoctorReport
from hpcflow.findings import HpcflowError, InputError, choose_from
from hpcflow.lifecycle.prepare import request_for
from hpcflow.runs import writer
from hpcflow.runs.folder import DEFAULT_PARENT
from hpcflow.slurm import commands, inventory


def doctor(
    *,
    cluster: PathLike | None = None,
    out: PathLike | None = None,
    account: str | None = None,
    partition: str | None = None,
    ssh: str | None = None,
) -> DoctorReport:
    """Test a cluster with short jobs, and return a `DoctorReport`.

    If a check fails, hpcflow tries other settings. It writes the settings that worked to a new site file.

    Parameters
    ----------
    out
        Where to write the new site file, if one is needed. The default is `SITE-mended.toml` in the current folder.
    """
    request, site = request_for(
        "probe", (), {"cluster": cluster, "account": account, "partition": partition, "ssh": ssh}
    )
    if site.scheduler != "slurm":
        fix = "name a cluster with --cluster, or write a site file with: hpcflow sites discover --out FILE.toml"
        raise InputError("site", f"the site {site.name} is not a Slurm cluster", fix)
    if request.partition and request.partition not in site.partitions:
        fix = choose_from(request.partition, site.partitions)
        raise InputError("limits", f"{site.title} has no partition {request.partition!r}", fix)
    target = _checked(new_site_file(Path(out)) if out else _unused_name(site.name))
    if not (request.ssh or commands.available()):
        fix = f"run this on {site.title}'s login node, or add --ssh {site.login_host or 'LOGIN_HOST'}"
        raise HpcflowError("slurm", "there is no Slurm cluster on this machine", fix)
    login = OverSsh(request.ssh) if request.ssh else Login()
    live = inventory.take(login.call if request.ssh else None)
    parent = DEFAULT_PARENT.absolute()
    if not request.ssh:
        places.scheduler_named(site.scheduler).check_path(parent)
    with writer.new_folder(parent, "doctor") as folder:
        login.work_in(folder)
    ladder = Ladder(Candidate(request.cluster or site.name, request.account, request.partition), login, live)
    try:
        rungs = ladder.climb()
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()  # if no trial was made
    found = ladder.candidate
    if found.changes:
        write_site_file(new_site_file(target), found.as_file(target))
    jobs, kept = ladder.trials.allocation.jobs, folder if folder.exists() else None
    return DoctorReport(rungs, found.values, target if found.changes else None, ladder.note, jobs, kept)


def _unused_name(site: str) -> Path:
    names = (Path(f"{site}-mended{f'-{number}' * (number > 1)}.toml") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _checked(target: Path) -> Path:
    """Before any job is paid for."""
    target = target.absolute()
    folder = next(parent for parent in target.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError("site", f"cannot write {target}", "choose another --out")
    return target
