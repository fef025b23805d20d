"""TensorBoard, here or as a job."""

import getpass
import hashlib
import re
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from hpcflow.api.preparing import log
from hpcflow.board import server
from hpcflow.config import with_defaults
from hpcflow.findings import HpcflowError, InputError
from hpcflow.planning.directives import for_one_core
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder, read_json
from hpcflow.scripts import render
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.slurm import commands
from hpcflow.slurm.reasons import in_plain_words
from hpcflow.slurm.times import parse_time
from hpcflow.worker.format import records

_QUESTION_SECONDS = 10


@dataclass(frozen=True)
class Board:
    url: str
    tunnel: str | None
    ending: str = "Ctrl-C"


def serve_here(folders: list[RunFolder], port: int, auth: bool, ready: Callable[[Board], None]) -> None:
    token = secrets.token_urlsafe(24) if auth else None
    # A site's login name may stand for several nodes, so the tunnel has to go on to this very one.
    route = _route(load_site(with_defaults({}).cluster).login_host, socket.gethostname())
    server.serve(folders, server.LOOPBACK, port, token, lambda port: ready(_board(port, token, server.LOOPBACK, route)))


def serve_as_job(folders: list[RunFolder], auth: bool, given: dict[str, Any]) -> Board:
    options = with_defaults(given)
    site = load_site(options.cluster)
    if site.is_cloud:
        return _in_a_cloud(folders, auth, site, parse_time(options.time) if options.time else site.defaults.time)
    if site.scheduler != "slurm" or not commands.available():
        raise InputError("tensorboard", "there is no Slurm here to take a job", "leave out --cluster to serve it here")
    directives = for_one_core(options, site, "tensorboard")
    command = [sys.executable, "-E", "-m", server.__name__, *(str(folder.path) for folder in folders)]
    DEFAULT_PARENT.mkdir(exist_ok=True)
    script = Path(tempfile.mkdtemp(prefix=".tensorboard-", dir=DEFAULT_PARENT.absolute()), "tensorboard.sh")
    script.write_text(render.service_script(directives, command), encoding="utf-8")
    token = secrets.token_urlsafe(24) if auth else None
    job_id = commands.submit(script, variables={server.TOKEN_VARIABLE: token or ""})
    try:
        address = _address_of(job_id, script.parent)
    except BaseException:  # Nobody else knows its token.
        commands.cancel([job_id])
        raise
    node, login = address["node"], site.login_host or socket.gethostname()
    if token:
        return _board(address["port"], token, node, _route(None, login), job_id)
    return _board(address["port"], None, server.LOOPBACK, _route(login, node), job_id)


def _in_a_cloud(folders: list[RunFolder], auth: bool, site: Site, limit: timedelta) -> Board:
    from hpcflow.backends import clouds
    from hpcflow.backends.clouds.ovh import Ovh

    if site.scheduler != "ovh" or any(folder.plan.scheduler != "ovh" or not folder.latest()[0] for folder in folders):
        message = f"{site.title} can serve no TensorBoard for these runs: only OVHcloud can, for runs that are there"
        raise InputError("tensorboard", message, "leave out --cluster to serve it here")
    areas = {re.sub(r"[^\w.-]", "-", folder.path.name, flags=re.ASCII): clouds.area_of(folder) for folder in folders}
    # The same command within the same ten minutes is the same job, in case a reply was lost.
    job_id = f"board-{hashlib.sha256(repr((areas, auth, limit, time.time() // 600)).encode()).hexdigest()[:12]}"
    theirs, url = Ovh(folders[0].plan).start_board(job_id, areas, auth, limit // timedelta(minutes=1))
    return Board(url, None, f"ovhai job stop {theirs}")


def _address_of(job_id: str, folder: Path) -> dict[str, Any]:
    log.info("Submitted job %s. Waiting for it to start; Ctrl-C cancels it.", job_id)
    ask_at, reason = time.monotonic() + _QUESTION_SECONDS, None
    while not (address := read_json(folder / server.ADDRESS_FILE)):
        time.sleep(0.3)
        if time.monotonic() > ask_at:
            ask_at, job = time.monotonic() + _QUESTION_SECONDS, commands.jobs([job_id]).get(job_id)
            if job is None or job.ended:
                said = records.last_lines(folder / f"slurm-{job_id}.out", 5)
                raise HpcflowError(
                    "tensorboard", f"its job ended before it could serve:\n{said}", "leave out --cluster"
                )
            if job.state == "PENDING" and job.reason != reason:
                log.info("waiting: %s", in_plain_words(reason := job.reason))
    return address


def _route(jump: str | None, host: str) -> str:
    user = getpass.getuser()
    return f"-J {user}@{jump} {user}@{host}" if jump else f"{user}@{host}"


def _board(port: int, token: str | None, target: str, route: str, job_id: str | None = None) -> Board:
    url = f"http://{server.LOOPBACK}:{port}/" + (f"?token={token}" if token else "")
    return Board(url, f"ssh -N -L {port}:{target}:{port} {route}", f"scancel {job_id}" if job_id else "Ctrl-C")
