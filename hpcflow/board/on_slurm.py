"""TensorBoard as a one-CPU job of Slurm's."""

import logging
import secrets
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from hpcflow import places
from hpcflow.bash import quoting
from hpcflow.bash.templates import joined
from hpcflow.board import server
from hpcflow.board.address import Board, reached, route
from hpcflow.findings import HpcflowError, InputError
from hpcflow.lifecycle.libraries import provide_tensorboard
from hpcflow.options import Options
from hpcflow.planning.directives import for_one_core
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder, read_json
from hpcflow.sites.schema import Site
from hpcflow.slurm import commands
from hpcflow.slurm.reasons import in_plain_words
from hpcflow.worker.format import records

_QUESTION_SECONDS = 10


def serve(folders: list[RunFolder], auth: bool, site: Site, options: Options) -> Board:
    if not commands.available():
        fix = "leave out --cluster to run TensorBoard on this computer"
        raise InputError("tensorboard", "this computer has no Slurm, so hpcflow cannot submit a job", fix)
    directives = for_one_core(options, site, places.scheduler_named(site.scheduler), "tensorboard")
    provide_tensorboard()  # A compute node may have no network.
    command = [sys.executable, "-E", "-m", server.__name__, *(str(folder.path) for folder in folders)]
    DEFAULT_PARENT.mkdir(exist_ok=True)
    script = Path(tempfile.mkdtemp(prefix=".tensorboard-", dir=DEFAULT_PARENT.absolute()), "tensorboard.sh")
    lines = [quoting.directive(name, value) for name, value in directives.items()]
    script.write_text(joined(["#!/bin/bash", *lines], f"exec {quoting.words(command)}"), encoding="utf-8")
    token = secrets.token_urlsafe(24) if auth else None
    job_id, cluster = commands.submit(script, variables={server.TOKEN_VARIABLE: token or ""})
    try:
        address = _address_of(job_id, script.parent)
    except BaseException:  # Nobody else knows its token.
        commands.cancel([job_id], commands.on_cluster(cluster))
        raise
    node, login = address["node"], site.login_host or socket.gethostname()
    if token:
        return reached(address["port"], token, node, route(None, login), job_id)
    return reached(address["port"], None, server.LOOPBACK, route(login, node), job_id)


def _address_of(job_id: str, folder: Path) -> dict[str, Any]:
    logging.getLogger("hpcflow").info("Submitted job %s. Waiting for it to start; Ctrl-C cancels it.", job_id)
    ask_at, reason = time.monotonic() + _QUESTION_SECONDS, None
    while not (address := read_json(folder / server.ADDRESS_FILE)):
        time.sleep(0.3)
        if time.monotonic() > ask_at:
            ask_at, job = time.monotonic() + _QUESTION_SECONDS, commands.jobs([job_id]).get(job_id)
            if job is None or job.ended:
                said = records.last_lines(folder / f"slurm-{job_id}.out", 5)
                raise HpcflowError(
                    "tensorboard", f"the job ended before TensorBoard started:\n{said}", "leave out --cluster"
                )
            if job.state == "PENDING" and job.reason != reason:
                logging.getLogger("hpcflow").info("waiting: %s", in_plain_words(reason := job.reason))
    return address
