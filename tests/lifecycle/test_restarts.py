"""What `--wait` says when a job goes back into the queue."""

import json
from pathlib import Path

import pytest
from support import eventually, finish, job_of
from support.fabricated import attempt

import hpcflow
from hpcflow.lifecycle.restarts import Restarts
from hpcflow.runs.folder import RunFolder

KERAS = "import tensorflow as tf\ntf.keras.Sequential().fit()\n"


def said_of_two_attempts(code, note, ended=True, files=()):
    Path("train.py").write_text(code)
    run = hpcflow.render("train.py", cluster="owens", time="4m", resumable=True, out="run")
    path = attempt(run, ended=ended)
    (path / "worker_0").mkdir()
    (path / "worker_0/interrupted.json").write_text(json.dumps(note))
    for name in ("requeue", *files):
        (path / name).touch()
    attempt(run, 2, ended=False)
    first, second = (folder := RunFolder(run.path)).attempts()
    restarts = Restarts(folder)
    looks = [[*restarts.on_start(one), *restarts.on_end(one)] for one in (first, first, second, second)]
    return [line for lines in looks for line in lines]


@pytest.mark.parametrize("ended", [True, False])
def test_a_time_limit_and_the_next_attempt_are_told_once(cli, ended):
    assert said_of_two_attempts(KERAS, {"signal": "SIGUSR2", "saved": True}, ended) == [
        "Attempt 1 stopped at its time limit and saved its work. The job went back into the queue.",
        "Attempt 2 starts.",
    ]


def test_a_preemption_is_not_called_a_time_limit(cli):
    assert said_of_two_attempts(KERAS, {"signal": "SIGTERM", "saved": True})[0].startswith("Attempt 1 was stopped and")


def test_an_attempt_that_never_reached_fit_gets_a_warning(cli):
    ending, warning, _ = said_of_two_attempts(KERAS, {"signal": "SIGUSR2"})
    assert "saved" not in ending and "before hpcflow saw a training step" in warning
    assert warning.endswith("hpcflow cancel run, then: hpcflow resume run --time 00:08:00")


@pytest.mark.parametrize(("code", "files"), [(KERAS, ["worker_0/stepped"]), ("print('a loop of its own')", [])])
def test_an_attempt_that_may_have_trained_gets_none(cli, code, files):
    assert len(said_of_two_attempts(code, {"signal": "SIGUSR2"}, files=files)) == 2


@pytest.mark.full
def test_whoever_waits_hears_of_the_requeue(owens):
    Path("train.py").write_text(
        "import os, time\nfrom hpcflow import worker\n"
        "while os.environ['HPCFLOW_ATTEMPT'] == 'attempt_1' and not worker.should_stop():\n"
        "    open('up', 'w').close(); time.sleep(0.1)\n"
    )
    process = owens.start("hpcflow", "run", "train.py", "--gpus-per-node", "0", "--out", "run", "--wait")
    eventually(Path("up").exists)
    owens("scancel", "--signal=USR2", job_of("run"))
    said = finish(process).stderr
    assert said.index("Attempt 1 stopped at its time limit") < said.index("Attempt 2 starts.")
