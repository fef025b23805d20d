"""A question about a job that runs elsewhere fetches what it is answered from, and no more."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import eventually

from hpcflow.places import returns

SCRIPT = """
import os, pathlib, sys
from hpcflow import worker
model = pathlib.Path(os.environ["HPCFLOW_RUN_DIR"], "model")
model.mkdir()
(model / "weights").write_text("large")
worker.log(epoch=1, loss=0.25)
print("said")
sys.exit(sys.argv[1:] == ["fail"] and "it broke" or 0)
"""
PLACES = {
    "login": ["--cluster", "owens", "--ssh", "login"],
    "qarnot": ["--cluster", "qarnot"],
    "ovh": ["--cluster", "ovh"],
}
everywhere = pytest.mark.parametrize("place", ["login", "ovh", pytest.param("qarnot", marks=pytest.mark.full)])
OF_STATE = {"attempt.json", "exit_code", "status.json"}


def here():
    paths = [path for name in ("attempt_1/**/*", "model/*", "*.out") for path in Path("run").glob(name)]
    return {re.sub(r".*\.out", "log", path.name) for path in paths if path.is_file()}


def ended(request, place, *arguments):
    shell = request.getfixturevalue(place)
    if place == "login":
        shell.cut()
        shell = shell.laptop
    Path("train.py").write_text(SCRIPT)
    shell("hpcflow", "run", "train.py", *PLACES[place], "--gpus-per-node", "0", "--out", "run", "--", *arguments)
    eventually(lambda: shell("hpcflow", "runs") and json.loads(Path("run/remote.json").read_text()).get("ended"))
    return shell


@everywhere
def test_each_question_fetches_only_its_own_files(request, place):
    shell = ended(request, place)
    assert "completed" in shell("hpcflow", "status").stdout
    assert here() == OF_STATE
    assert "said" in shell("hpcflow", "logs").stdout
    assert {"stdout", "metrics.jsonl", "log"} <= here()
    assert "weights" not in here()
    assert shell.summary("run")[0]["loss"] == 0.25
    assert ("weights" in here()) == (place != "login")


@everywhere
@pytest.mark.full
def test_the_status_of_a_failure_also_fetches_its_logs(request, place):
    shell = ended(request, place, "fail")
    assert here() <= OF_STATE | {"first_to_end"}
    assert "it broke" in shell("hpcflow", "status", status=1).stdout
    assert here() - {"first_to_end"} == OF_STATE | {"stderr", "log"}


@pytest.mark.full
def test_results_that_cannot_be_fetched_are_said_to_be_missing_and_come_later(request, login):
    shell = ended(request, "login")
    login.cut(1)
    assert "some of its files are missing" in shell("hpcflow", "summary").stderr
    assert shell.summary("run")[0]["loss"] == 0.25

    # The first release recorded an ending only once it had everything.
    record = json.loads(Path("run/remote.json").read_text())
    Path("run/remote.json").write_text(json.dumps({key: record[key] for key in record.keys() - {"has", "fetched_at"}}))
    shutil.copytree("run", "copy")
    login.cut()
    assert (shell.summary("copy")[0]["loss"], login.sessions()) == (0.25, 0)


@pytest.mark.parametrize("name", ["job.txt", "bookkeeping.sh", "plan.json", "code/a.out", "runtime/attempt_1/x.json"])
def test_nothing_that_the_launcher_wrote_is_given_back(name):
    assert not re.fullmatch(returns.pattern(returns.Need.PRODUCTS), name)
    assert not re.fullmatch(returns.pattern(returns.Need.PRODUCTS), f"point_0/{name}")
