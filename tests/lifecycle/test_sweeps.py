import os
from pathlib import Path

import pandas as pd
import pytest
from support import eventually, shellcheck

import hpcflow

SCRIPT = """
import argparse, os
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--batch-size", type=int, default=1)
options = parser.parse_args()
assert os.path.exists("data/mended") or (options.lr, options.batch_size) not in [(1, 3), (4, 5)]
for name in ("model.h5", "out/result.txt"):
    open(name, "w").write(f"{options.lr} {options.batch_size}")
print(f"score={options.lr * options.batch_size + int(open('offset.txt').read())}")
"""


@pytest.fixture(autouse=True)
def project(in_a_fresh_folder):
    for folder in ("data", "out"):
        os.mkdir(folder)
    for name, text in {"train.py": SCRIPT, "offset.txt": "100", "model.h5": "precious"}.items():
        Path(name).write_text(text)


@pytest.mark.full
def test_twenty_points_are_one_array_and_only_the_two_that_failed_run_again(owens):
    grid = ["--grid", "lr=1,2,3,4", "--grid", "batch-size=1,2,3,4,5", "--parallel", "3", "--gpus-per-node", "0"]
    assert (
        "2 of 20 points failed" in owens("hpcflow", "sweep", "train.py", *grid, "--out", "s", "--wait", status=1).stderr
    )
    rows = owens.summary("s", "run")
    assert (len(rows), len({row["job_id"].partition("_")[0] for row in rows})) == (20, 1)
    assert [(row["lr"], row["batch-size"]) for row in rows if row["state"] == "failed"] == [(1, 3), (4, 5)]
    assert "#SBATCH --array=0-19%3" in Path("s/job.txt").read_text()

    Path("data/mended").touch()
    assert "Submitted 2 points" in owens("hpcflow", "resume", "s", "--wait").stderr
    rows = owens.summary("s", "run")
    assert [row["attempt"] for row in rows].count(2) == 2
    assert all(row["score"] == row["lr"] * row["batch-size"] + 100 for row in rows)
    assert len({path.read_text() for path in Path("s").glob("point_*/work/out/result.txt")}) == 20
    assert sorted(os.listdir("s/point_7/work")) == ["model.h5", "out"]
    assert (Path("model.h5").read_text(), os.listdir("out")) == ("precious", [])
    shellcheck("s/job.txt", "s/point_0/job.txt", "s/point_0/bookkeeping.sh", "s/point_0/setup.sh")


def test_a_local_sweep_from_a_frame(laptop):
    sweep = hpcflow.sweep("train.py", settings=pd.DataFrame({"lr": [0.5, 2], "batch-size": [4, None]}))
    assert sweep.summary()[["lr", "score"]].values.tolist() == [[0.5, 102], [2, 102]]
    assert (hpcflow.open_run().state, sweep.runs[0].logs()) == ("completed", "score=102.0\n")
    assert hpcflow.list_runs()[["state", "points"]].values.tolist() == [["completed", 2]]
    shellcheck(sweep.path / "job.txt")


def test_a_local_sweep_can_be_cancelled(laptop):
    Path("train.py").write_text("import time; time.sleep(600)")
    sweep = hpcflow.sweep("train.py", grid={"n": [1, 2]}, wait=False)
    eventually((sweep.path / "point_0/attempt_1/worker_0/stdout").exists)
    assert sweep.status()["points"] == {"running": 1, "pending": 1}
    sweep.cancel()
    assert sweep.wait(30).status()["points"] == {"cancelled": 2}


def test_cancelling_a_waiting_point_of_a_local_sweep_leaves_the_others(laptop, tmp_path):
    Path("train.py").write_text(f"import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.1)")
    sweep = hpcflow.sweep("train.py", grid={"n": [1, 2, 3]}, wait=False)
    sweep.runs[1].cancel()
    assert sweep.runs[1].state == "cancelled"
    Path("go").touch()
    assert [run.state for run in sweep.wait(60).runs] == ["completed", "cancelled", "completed"]
    assert sweep.resume().wait(60).state == "completed"
