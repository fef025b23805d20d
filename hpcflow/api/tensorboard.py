"""Serves TensorBoard, here or as a job."""

import importlib
import logging
import os
import re
import secrets
import socket
from collections.abc import Callable, Sequence
from typing import Any

from hpcflow.board import server
from hpcflow.board.address import Board as Board
from hpcflow.board.address import reached, route
from hpcflow.config import with_defaults
from hpcflow.findings import InputError, warning
from hpcflow.lifecycle.outcome import fetch
from hpcflow.places.returns import Need
from hpcflow.runs import lookup
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder
from hpcflow.sites.loader import load_site

_AS_A_JOB = {"slurm": "hpcflow.board.on_slurm", "ovh": "hpcflow.board.on_ovh"}  # by scheduler
_CONTAINER = r"\w[\w.-]*@[\w-]+(/[^:]*)?"  # of OVHcloud's storage


def serve(runs: Sequence[str], port: int, auth: bool, options: dict[str, Any], ready: Callable[[Board], None]) -> None:
    """Here, until Ctrl-C, unless the options name a cluster."""
    containers = [one for one in map(str, runs) if re.fullmatch(_CONTAINER, one, re.ASCII) and not _is_here(one)]
    names, as_job = [one for one in runs if one not in containers], options.get("cluster", "local") != "local"
    if containers and not (as_job and load_site(options["cluster"]).scheduler == "ovh"):
        message = (
            f"there is no run named {containers[0]}. It looks like a storage container, which only OVHcloud can show"
        )
        raise InputError("tensorboard", message, "to show a container, add --cluster ovh")
    folders = lookup.runs_named(names) if names or not containers else []
    if port if as_job else set(options) - {"cluster"}:
        message = "--port is only for a server on this computer. --time, --account and --partition are only for a job"
        raise InputError("usage", message, "for a job, use --cluster without --port. Otherwise, use only --port")
    fetch(folders, Need.RESULTS)
    if not auth:
        found = warning("tensorboard", "without a token, anyone who can reach the address can read these runs")
        logging.getLogger("hpcflow").warning("%s", found)
    if as_job:
        ready(_as_a_job(folders, containers, auth, options))
    else:
        _here(folders, port, auth, ready)


def _is_here(name: str) -> bool:
    return os.path.exists(name) or os.path.exists(DEFAULT_PARENT / name)


def _as_a_job(folders: list[RunFolder], containers: list[str], auth: bool, options: dict[str, Any]) -> Board:
    filled = with_defaults(options)
    site = load_site(filled.cluster)
    if site.scheduler not in _AS_A_JOB:
        message = f"{site.title} cannot run TensorBoard as a job. Only Slurm and OVHcloud can"
        raise InputError("tensorboard", message, "leave out --cluster to run TensorBoard on this computer")
    more = {"containers": containers} if containers else {}
    board: Board = importlib.import_module(_AS_A_JOB[site.scheduler]).serve(folders, auth, site, filled, **more)
    return board


def _here(folders: list[RunFolder], port: int, auth: bool, ready: Callable[[Board], None]) -> None:
    token = secrets.token_urlsafe(24) if auth else None
    # A site's login name may stand for several nodes, so the tunnel has to go on to this very one.
    way = route(load_site(with_defaults({}).cluster).login_host, socket.gethostname())

    def announce(port: int) -> None:
        ready(reached(port, token, server.LOOPBACK, way))

    server.serve(folders, server.LOOPBACK, port, token, announce, lambda: fetch(folders, Need.RESULTS))
