"""A real TensorBoard, in a real browser."""

import contextlib
import json
import math
import re
import shutil
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect
from support import eventually, finish
from support.fabricated import attempt, epochs, script, trained, worker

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
            page.clock.install()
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
            # It asks again by itself, every 30 seconds.
            page.wait_for_timeout(1000)
            with page.expect_request(re.compile("/timeSeries"), timeout=10_000):
                page.clock.fast_forward(31_000)
    finally:
        run.cancel()
        run.wait()


def curves(url):
    def scalars(**query):
        return json.load(DIRECT.open(f"{url}data/plugin/scalars/scalars?{urllib.parse.urlencode(query)}"))

    tags = json.load(DIRECT.open(url + "data/plugin/scalars/tags"))
    return {(run, tag): scalars(run=run, tag=tag) for run in tags if "/attempt_" not in run for tag in tags[run]}


def test_runs_anywhere_are_shown_at_their_own_steps_and_nothing_is_left_behind(cli, laptop, tmp_path):
    Path("here").mkdir(), Path("private").mkdir()
    trained(script("here/a"), [{"epoch": 0, "loss": 3}, {"epoch": 1, "loss": 2}])
    trained(script("b"), stdout="step 0 loss=5.5\nstep 10 loss=4.5\n")
    before = set(tmp_path.rglob("*"))
    with (
        contextlib.chdir("here"),
        serving(laptop.changed(TMPDIR=tmp_path / "private"), "--no-auth", "a", "../b") as (_, url, _),
    ):
        shown = curves(url)
        assert {key: [point[1:] for point in points] for key, points in shown.items()} == {
            ("here/a", "loss"): [[0, 3], [1, 2]],
            ("b", "loss (by step)"): [[0, 5.5], [10, 4.5]],
        }
        assert shown["b", "loss (by step)"][0][0] == pytest.approx(time.time(), abs=3600)
        (own,) = (tmp_path / "private").iterdir()
        assert own.stat().st_mode & 0o077 == 0
    assert set(tmp_path.rglob("*")) == before


def test_a_run_that_is_made_again_replaces_its_curve(cli, laptop):
    trained(script(), epochs(loss=[9, 8, 7], old=[1, 1, 1]))
    with serving(laptop, "--no-auth", "run") as (_, url, _):
        assert len(curves(url)["run", "loss"]) == 3
        shutil.rmtree("run")
        trained(script(), epochs(loss=[5, 4]))
        eventually(lambda: "old" not in DIRECT.open(url + "data/plugin/scalars/tags").read().decode())
        assert [point[1:] for point in eventually(lambda: curves(url).get(("run", "loss")))] == [[1, 5], [2, 4]]


def test_a_sweeps_points_show_their_settings_and_which_diverged(cli, laptop, chromium):
    sweep = script("sweep", grid={"lr": [0.25, 8], "name": ["../<b>x</b>"]})
    trained(sweep.runs[0], epochs(loss=[2, 0.375]))
    trained(sweep.runs[1], epochs(loss=[2, math.nan]))
    with serving(laptop, "sweep") as (_, url, _), chromium.new_context() as context:
        page = context.new_page()
        page.goto(url)
        expect(page.locator("runs-table")).to_contain_text("point_1 (lr=8, name=../<b>x</b>, diverged)", timeout=60_000)
        page.get_by_role("tab", name="hparams").click()
        row = page.locator("tf-hparams-table-view")
        for text in "0.25000", "0.37500", "../<b>x</b>", "diverged":
            expect(row).to_contain_text(text, timeout=60_000)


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
