"""Plotly and TensorBoard are downloaded when they are first needed."""

import json
import subprocess
import sys
import urllib.request
from importlib import metadata
from pathlib import Path

import pytest
from support import ROOT
from support.fabricated import script, trained
from tensorboard.summary import Writer
from uv import find_uv_bin

from hpcflow import report
from hpcflow.findings import HpcflowError
from hpcflow.lifecycle import libraries


@pytest.fixture
def run(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HPCFLOW_CACHE_DIR", str(tmp_path / "cache"))
    run = trained(script(), stdout="epoch=1 loss=2\n")
    writer = Writer(str(run.path / "attempt_1/worker_0/collected/0/train"))
    writer.add_scalar("gain", 0.75, 0)
    writer.close()
    return run


@pytest.fixture
def without_plotly(monkeypatch):
    installed = libraries._installed
    monkeypatch.setattr(libraries, "_installed", lambda one: None if one.name == "plotly" else installed(one))


def test_a_report_with_no_network_says_how_to_get_plotly_and_leaves_nothing(run, without_plotly, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_OFFLINE", "1")
    with pytest.raises(HpcflowError, match=r"(?s)needs plotly, but the download failed.*pip install 'plotly>=6'"):
        report(run.path)
    assert not list((tmp_path / "cache/libraries").iterdir()) and not (run.path / "report.html").exists()


def test_a_library_that_was_installed_beforehand_needs_no_download(run, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert "plotly.js v" in report(run.path).read_text()
    assert not (tmp_path / "cache/libraries").exists()


def test_a_cache_that_cannot_be_written_is_named(run, without_plotly, tmp_path):
    (tmp_path / "cache").mkdir(exist_ok=True)
    (tmp_path / "cache/libraries").touch()
    with pytest.raises(HpcflowError, match=r"(?s)cannot store plotly in .*libraries.*HPCFLOW_CACHE_DIR"):
        report(run.path)


@pytest.mark.full
def test_after_a_plain_install_each_command_downloads_only_what_it_needs_and_only_once(run, monkeypatch, tmp_path):
    subprocess.run([find_uv_bin(), "venv", "--python", sys.executable, "venv"], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "--python", "venv/bin/python", ROOT], check=True)
    names = {one.name for one in metadata.distributions(path=list(map(str, Path("venv").glob("lib/*/site-packages"))))}
    assert "pandas" in names and not names & {"matplotlib", "plotly", "tensorboard", "grpcio"}
    cache = tmp_path / "cache/libraries"

    def hpcflow(*words):
        return subprocess.run(["venv/bin/hpcflow", *words, run.path], capture_output=True, text=True, check=True)

    def curves():
        with subprocess.Popen(
            ["venv/bin/hpcflow", "tensorboard", run.path], stdout=subprocess.PIPE, text=True
        ) as board:
            try:
                url = board.stdout.readline().split()[-1].replace("/?", "/data/plugin/scalars/tags?")
                with urllib.request.urlopen(url) as answer:
                    return {tag for tags in json.load(answer).values() for tag in tags}
            finally:
                board.terminate()

    assert "0.75" in hpcflow("summary", "--format", "json").stdout and not cache.exists()
    assert "Downloading plotly" in hpcflow("report").stderr
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["plotly.min.js"]
    assert {"loss", "gain"} <= curves()

    next(cache.rglob("plotly.min.js")).unlink()  # as the purge of a scratch disk does
    assert "Downloading plotly" in hpcflow("report").stderr
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert "Downloading" not in hpcflow("report").stderr and "plotly.js v" in (run.path / "report.html").read_text()
    assert {"loss", "gain"} <= curves()
