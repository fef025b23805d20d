"""Serves TensorBoard on one port. In a job: python -m hpcflow.board.server RUN_FOLDER..."""

import contextlib
import logging
import math
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from werkzeug.serving import make_server

from hpcflow.board.defaults import with_our_defaults
from hpcflow.board.guard import guarded
from hpcflow.findings import HpcflowError, InputError, Unanswered, warning
from hpcflow.lifecycle.libraries import provide_tensorboard
from hpcflow.runs.folder import RunFolder
from hpcflow.worker.format import records

if TYPE_CHECKING:
    from hpcflow.board.logdir import Logdir

TOKEN_VARIABLE = "HPCFLOW_TENSORBOARD_TOKEN"
ADDRESS_FILE = "address.json"
LOOPBACK = "127.0.0.1"
_RELOAD_SECONDS = 5
_FETCH_SECONDS = 30


def serve(
    folders: list[RunFolder],
    host: str,
    port: int,
    token: str | None,
    ready: Callable[[int], None],
    fetch: Callable[[], object] = lambda: None,
) -> None:
    """Until interrupted. `ready` is told the port, and `fetch` brings the news of runs that are elsewhere."""
    provide_tensorboard()
    from hpcflow.board.logdir import Logdir  # It imports TensorBoard.

    try:
        listener = socket.create_server((host, port))
    except OSError as failure:
        message = f"cannot listen on port {port}: {os.strerror(failure.errno or 0)}"
        raise InputError("tensorboard", message, "choose another --port, or leave it out") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # It would log each URL, and so the token.
    with listener, tempfile.TemporaryDirectory(prefix="hpcflow-board-", ignore_cleanup_errors=True) as path:
        application, multiplexer = tensorboard(path)
        logdir = Logdir(Path(path), folders, multiplexer)
        logdir.refresh()
        threading.Thread(target=_follow, args=[logdir, fetch], daemon=True).start()
        application = guarded(application, token) if token else application
        port = listener.getsockname()[1]
        server = make_server(host, port, application, threaded=True, fd=listener.fileno())
        ready(port)
        server.serve_forever()


def _follow(logdir: "Logdir", fetch: Callable[[], object]) -> None:
    pause, fetched_at = float(_RELOAD_SECONDS), time.monotonic()
    while True:
        time.sleep(pause)
        started = time.monotonic()
        if started - fetched_at > _FETCH_SECONDS:
            fetched_at = started if _may_go_on(fetch) else math.inf
        with contextlib.suppress(OSError):
            logdir.refresh()
        # Long logs take long to read, and a login node is shared.
        pause = max(_RELOAD_SECONDS, 4 * (time.monotonic() - started))


def _may_go_on(fetch: Callable[[], object]) -> bool:
    """A shared disk or a cluster may be away for a moment. To repeat a login that is refused could lock the account."""
    try:
        fetch()
    except (OSError, HpcflowError) as failure:
        if isinstance(failure, Unanswered) and failure.refused:
            message = f"{failure.finding.message}. TensorBoard no longer updates the curves"
            logging.getLogger("hpcflow").warning("%s", warning("tensorboard", message, "start TensorBoard again"))
            return False
    return True


def tensorboard(logdir: str) -> tuple[Any, Any]:
    """Its WSGI application, and what holds its runs. Without --load_fast=false, it would open a port of its own."""
    sys.modules["tensorboard.compat.notf"] = sys.modules[__name__]  # This keeps it from importing TensorFlow.
    from tensorboard import assets, default, program
    from tensorboard.backend import application
    from tensorboard.backend.event_processing.data_ingester import LocalDataIngester

    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # It warns of each run that is replaced.
    # Not the installed third-party plugins, of which the profiler's can write.
    plugins, pages = default.get_static_plugins(), assets.get_default_assets_zip_provider()
    board = program.TensorBoard(plugins, pages)
    board.configure(["tensorboard", f"--logdir={logdir}", "--load_fast=false"])
    ingester = LocalDataIngester(board.flags)  # It is never started, as Logdir says what there is to load.
    runs = ingester.deprecated_multiplexer
    app = application.TensorBoardWSGIApp(board.flags, board.plugin_loaders, ingester.data_provider, pages, runs)
    return with_our_defaults(app), runs


def _in_a_job(paths: list[str]) -> None:
    """With a token it listens where the login node can reach it. Without, only on its own node."""
    token, node = os.environ[TOKEN_VARIABLE] or None, socket.gethostname()

    def ready(port: int) -> None:
        records.write_json(Path(ADDRESS_FILE), {"node": node, "port": port})

    serve([RunFolder(Path(path)) for path in paths], socket.gethostbyname(node) if token else LOOPBACK, 0, token, ready)


if __name__ == "__main__":
    _in_a_job(sys.argv[1:])
