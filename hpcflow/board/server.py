"""Serves TensorBoard on one port. In a job: python -m hpcflow.board.server RUN_FOLDER..."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from werkzeug.serving import make_server

from hpcflow.board.guard import guarded
from hpcflow.board.logdir import Logdir
from hpcflow.findings import InputError
from hpcflow.runs.folder import RunFolder
from hpcflow.worker.format import records

TOKEN_VARIABLE = "HPCFLOW_TENSORBOARD_TOKEN"
ADDRESS_FILE = "address.json"
LOOPBACK = "127.0.0.1"
_RELOAD_SECONDS = 5


def serve(folders: list[RunFolder], host: str, port: int, token: str | None, ready: Callable[[int], None]) -> None:
    """Until interrupted. `ready` is told the port."""
    try:
        listener = socket.create_server((host, port))
    except OSError as failure:
        message = f"cannot listen on port {port}: {os.strerror(failure.errno or 0)}"
        raise InputError("tensorboard", message, "choose another --port, or leave it out") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # It would log each URL, and so the token.
    with listener, tempfile.TemporaryDirectory(prefix="hpcflow-board-", ignore_cleanup_errors=True) as path:
        logdir = Logdir(Path(path), folders)
        logdir.refresh()
        threading.Thread(target=_follow, args=[logdir], daemon=True).start()
        application = _tensorboard(path)
        application = guarded(application, token) if token else application
        port = listener.getsockname()[1]
        server = make_server(host, port, application, threaded=True, fd=listener.fileno())
        ready(port)
        server.serve_forever()


def _follow(logdir: Logdir) -> None:
    while True:
        time.sleep(_RELOAD_SECONDS)
        with contextlib.suppress(OSError):  # A shared disk may be away for a moment.
            logdir.refresh()


def _tensorboard(logdir: str) -> Any:
    """Its WSGI application. Without --load_fast=false, a data server would open a port of its own."""
    sys.modules["tensorboard.compat.notf"] = sys.modules[
        __name__
    ]  # The switch that keeps it from importing TensorFlow.
    from tensorboard import assets, default, program
    from tensorboard.backend import application
    from tensorboard.backend.event_processing.data_ingester import LocalDataIngester

    # Not the installed third-party plugins, of which the profiler's can write.
    plugins, pages = default.get_static_plugins(), assets.get_default_assets_zip_provider()
    board = program.TensorBoard(plugins, pages)
    board.configure(["tensorboard", f"--logdir={logdir}", "--load_fast=false", f"--reload_interval={_RELOAD_SECONDS}"])
    ingester = LocalDataIngester(board.flags)
    ingester.start()
    return application.TensorBoardWSGIApp(
        board.flags, board.plugin_loaders, ingester.data_provider, pages, ingester.deprecated_multiplexer
    )


def _in_a_job(paths: list[str]) -> None:
    """With a token it listens where the login node can reach it. Without, only on its own node."""
    token, node = os.environ[TOKEN_VARIABLE] or None, socket.gethostname()

    def ready(port: int) -> None:
        records.write_json(Path(ADDRESS_FILE), {"node": node, "port": port})

    serve([RunFolder(Path(path)) for path in paths], socket.gethostbyname(node) if token else LOOPBACK, 0, token, ready)


if __name__ == "__main__":
    _in_a_job(sys.argv[1:])
