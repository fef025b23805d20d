"""A real TensorBoard, in a real browser."""

import contextlib
import json
import re
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from support import eventually, finish
from support.fabricated import attempt, worker

import hpcflow

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
LOGGER = """
import itertools, os, time
from hpcflow import worker
for epoch in itertools.count(1):
    worker.log(epoch=epoch, loss=1 / epoch)
    time.sleep(0.3)
"""


def status_of(url, **headers):
    try:
        return DIRECT.open(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as refusal:
        return refusal.code


def assert_guarded(process, url):
    family = [process, *process.children(recursive=True)]
    listening = [c.laddr for member in family for c in member.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [address.port for address in listening] == [int(re.search(r":(\d+)/", url)[1])]
    assert listening[0].ip.startswith("127.")
    base, token = f"http://{listening[0].ip}:{listening[0].port}", url.partition("token=")[2]
    for path in ("/", "/data/runs", "/index.js", "/?token=wrong", "/data/runs?token=", f"/?token={token[:-1]}"):
        assert status_of(base + path) == status_of(base + path, Cookie="hpcflow-1=") == 403
    assert status_of(f"{base}/data/runs", Authorization=f"Bearer {token}") == 200
    assert token not in " ".join(process.cmdline())
    assert not [path for path in Path().rglob("*") if path.is_file() and token.encode() in path.read_bytes()]


@contextlib.contextmanager
def serving(shell, *words):
    process = shell.start("hpcflow", "tensorboard", *words)
    try:
        yield psutil.Process(process.pid), process.stdout.readline().split()[-1], process.stdout.readline()
    finally:
        process.terminate()
        assert "Traceback" not in finish(process, None).stderr


def test_a_running_jobs_curves_are_shown_with_the_token_and_only_with_it(laptop, chromium):
    Path("train.py").write_text(LOGGER)
    run = hpcflow.run("train.py", out="run", wait=False)
    try:
        with serving(laptop, "run") as (process, url, tunnel), chromium.new_context() as context:
            assert re.search(r"ssh -N -L (\d+):127.0.0.1:\1 \S+@", tunnel)
            assert_guarded(process, url)
            page = context.new_page()
            page.goto(url)
            assert "token" not in page.url
            curve = page.url.partition("#")[0].partition("?")[0] + "data/plugin/scalars/scalars"

            def points():
                reply = context.request.get(curve, params={"tag": "loss", "run": "run/attempt_1/worker_0/logged"})
                return len(reply.json()) if reply.ok else 0

            so_far = eventually(points)
            eventually(lambda: points() > so_far)
            page.reload()
            page.locator("scalar-card", has_text="loss").locator("line-chart").wait_for(timeout=60_000)
    finally:
        run.cancel()
        run.wait()


@pytest.mark.full
def test_without_auth_a_finished_runs_own_events_are_served_and_left_untouched(laptop):
    laptop("hpcflow", "run", "mnist", "--out", "a, b: c", "--", "--model", "softmax", "--epochs", "2")
    before = {path: path.stat().st_mtime for path in Path().rglob("*")}
    with serving(laptop, "--no-auth") as (_, url, _):
        tags = eventually(lambda: json.load(DIRECT.open(url + "data/plugin/scalars/tags")))
        assert "test_accuracy" in tags["a, b: c/attempt_1/worker_0"]
    assert {path: path.stat().st_mtime for path in Path().rglob("*")} == before


@pytest.fixture
def logged():
    run = hpcflow.render("mnist", out="run")
    worker(attempt(run, workers=1), 0)
    return run


def test_as_a_job_it_takes_one_cpu_and_keeps_its_token_out_of_every_file(owens, logged):
    printed = owens("hpcflow", "tensorboard", "run", "--cluster", "owens", "--time", "5").stdout
    url, job_id = printed.split()[1], printed.split()[-1]
    try:
        assert re.search(r"ssh -N -L (\d+):\S+:\1 \S+@owens.osc.edu\n", printed)
        shown = owens("scontrol", "show", "job", job_id).stdout
        assert "NumCPUs=1 " in shown
        assert "gres" not in shown
        ours = (p for p in psutil.process_iter(["cmdline"]) if str(logged.path) in (p.info["cmdline"] or []))
        assert_guarded(next(ours), url)
    finally:
        owens("scancel", job_id)
