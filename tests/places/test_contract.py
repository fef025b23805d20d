"""What every back end must do alike."""

import json
from pathlib import Path

import pytest
from support import TOKEN, eventually, shown_in

SCRIPT = """
import os, sys, time
from hpcflow import worker
attempt = int(os.environ["HPCFLOW_ATTEMPT"].split("_")[1])
print("attempt", attempt)
if attempt == 1:
    time.sleep(600)
if attempt == 2:
    raise KeyError("lr")
worker.log(epoch=1, loss=0.25)
"""


@pytest.fixture(
    params=["local", "slurm", *(pytest.param(one, marks=pytest.mark.full) for one in ("ssh", "qarnot", "ovh"))]
)
def place(request):
    """A shell, and the options that send a job there."""
    fixture, options = {
        "local": ("laptop", []),
        "slurm": ("owens", []),
        "ssh": ("login", ["--cluster", "owens", "--ssh", "login"]),
        "qarnot": ("qarnot", ["--cluster", "qarnot"]),
        "ovh": ("ovh", ["--cluster", "ovh"]),
    }[request.param]
    shell = request.getfixturevalue(fixture)
    if request.param == "ssh":
        shell.cut()
    return getattr(shell, "laptop", shell), options


def test_a_job_is_followed_cancelled_explained_resumed_and_reported(place):
    shell, options = place
    said = []

    def hpcflow(*words, status=0):
        result = shell("hpcflow", *words, status=status)
        said.append(result.stdout + result.stderr)
        return result.stdout

    def state():
        return json.loads(hpcflow("status", "--json", status=None))["state"]

    Path("train.py").write_text(SCRIPT)
    first = shell.start("hpcflow", "run", "train.py", "--gpus-per-node", "0", "--out", "run", *options)
    eventually(lambda: Path("run/submission.json").exists() or first.poll())
    assert Path("run/submission.json").exists(), first.communicate()
    eventually(lambda: "attempt 1" in hpcflow("logs"))
    assert state() == "running"
    hpcflow("resume", status=2)
    hpcflow("cancel")
    eventually(lambda: state() == "cancelled")
    said += first.communicate()

    hpcflow("resume", "--wait", status=1)
    found = json.loads(hpcflow("why", "--json", status=1))
    assert (found["cause"], found["worker"], found["evidence"][-1]) == ("python-exception", 0, "KeyError: 'lr'")

    hpcflow("resume", "--wait")
    (row,) = json.loads(hpcflow("summary", "--by", "run", "--format", "json"))
    assert (row["state"], row["attempt"], row["loss"]) == ("completed", 3, 0.25)
    assert "completed" in shown_in(hpcflow("report").strip())
    assert not [path for path in Path().rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    assert TOKEN not in "".join(said)
