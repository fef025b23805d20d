import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import ROOT

import hpcflow


def test_a_run_folder_holds_no_path_of_this_machine(tmp_path):
    run = hpcflow.render("mnist", cluster="owens")
    content = b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    for path in (tmp_path, ROOT, sys.prefix, os.environ["HPCFLOW_CACHE_DIR"]):
        assert os.fsencode(f"{path}/") not in content
    assert (run.path / "runtime/hpcflow/__init__.py").read_text() == ""


def test_runs_of_the_same_second_get_folders_of_their_own():
    hpcflow.render("mnist", out="warm-up")
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: hpcflow.render("mnist", job_name="../a b"), range(8)))
    assert sorted(run.path for run in runs) == sorted(Path("hpcflow-runs").absolute().iterdir())


def test_a_folder_with_something_in_it_is_left_alone():
    Path("mine").mkdir()
    Path("mine/job.txt").write_text("precious")
    with pytest.raises(hpcflow.HpcflowError, match="already exists"):
        hpcflow.render("mnist", out="mine")
    assert [path.read_text() for path in Path("mine").iterdir()] == ["precious"]


def test_a_full_disk_leaves_no_half_folder(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("hpcflow.worker.format.records.write_json", full)
    with pytest.raises(hpcflow.HpcflowError, match="No space left"):
        hpcflow.render("mnist", out="run")
    assert os.listdir() == []


def test_the_latest_run_is_the_default(monkeypatch):
    first, second = hpcflow.render("mnist"), hpcflow.render("mnist", out="later")
    os.utime(first.path / "plan.json", (0, 0))
    assert hpcflow.open_run().path == second.path
    assert hpcflow.open_run(first.path.name).path == first.path
    monkeypatch.chdir(first.path)
    assert hpcflow.open_run().path == first.path
