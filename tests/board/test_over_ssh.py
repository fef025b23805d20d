"""TensorBoard on a laptop, for a job that runs behind a real sshd."""

import json
import sys
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from support import eventually, finish

LOGGER = """
import itertools, time
from hpcflow import worker
for epoch in itertools.count(1):
    worker.log(epoch=epoch, loss=1 / epoch)
    time.sleep(0.5)
"""
EAGER = "from hpcflow.board import server; server._FETCH_SECONDS = 0; from hpcflow import __main__"


def points(url):
    base, _, token = url.partition("/?token=")

    def get(path):
        request = urllib.request.Request(
            f"{base}/data/plugin/scalars/{path}", None, {"Authorization": f"Bearer {token}"}
        )
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

    curves = [{"run": run, "tag": tag} for run, tags in get("tags").items() for tag in tags if "loss" in tag]
    return max((len(get(f"scalars?{urllib.parse.urlencode(curve)}")) for curve in curves), default=0)


@pytest.mark.full
def test_curves_grow_outlast_a_notice_and_stop_at_a_refusal(login):
    login.cut()
    Path("train.py").write_text(LOGGER)
    login.laptop("hpcflow", "run", "train.py", "--cluster", "owens", "--gpus-per-node", "0", "--ssh", "login")
    board = login.laptop.start(sys.executable, "-c", EAGER, "tensorboard")
    try:
        url = board.stdout.readline().split()[-1]
        eventually(lambda: points(url))
        login.cut(0, "notice")
        eventually(lambda: login.sessions() >= 3)
        before = points(url)
        login.cut()
        eventually(lambda: points(url) > before)
        login.cut(0, "refused")
        said = [
            next(line for line in board.stderr if words in line)
            for words in ("maintenance", "no longer updates the curves")
        ]
        assert ("Permission denied" in said[1], login.sessions(), points(url) > before) == (True, 1, True)
    finally:
        login.cut()
        board.terminate()
        assert "Traceback" not in finish(board, None).stderr
