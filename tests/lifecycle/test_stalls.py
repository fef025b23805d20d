"""A rank that is frozen or has left early is named, and --stall-limit ends its job."""

import json
from pathlib import Path

import pytest
from support import eventually, finish

import hpcflow

full = pytest.mark.full
RANK = "import os, signal, sys, time\nrank = int(os.environ['HPCFLOW_OUTPUT_DIR'][-1])\n"
FROZEN = RANK + "if rank: os.kill(os.getpid(), signal.SIGSTOP)\nwhile True: print('going on'); time.sleep(0.2)"
LEFT = RANK + "from mpi4py import MPI\nif rank: sys.exit(0)\nbarrier = MPI.COMM_WORLD.Ibarrier()\n"
LEFT += "while not barrier.Test(): time.sleep(0.1)"
BUSY = RANK + "while True: pass"


def start(shell, code, *options):
    Path("train.py").write_text(code)
    words = ["--gpus-per-node", "0", "--workers-per-node", "2", "--out", "run", "--wait", *options]
    return shell.start("hpcflow", "run", "train.py", *words)


@pytest.mark.parametrize(("code", "news"), [(FROZEN, "worker 1 is suspended"), (LEFT, "worker 1 left early")])
@pytest.mark.full
def test_status_and_the_waiting_command_name_the_rank(laptop, code, news):
    process = start(laptop, code)
    eventually(lambda: news in process.stderr.readline())
    status = json.loads(laptop("hpcflow", "status", "run", "--json").stdout)
    assert (status["state"], status["reason"][: len(news)]) == ("running", news)
    laptop("hpcflow", "cancel", "run")
    finish(process, status=1)


@pytest.mark.parametrize(
    ("place", "code", "limit", "worker"),
    [
        ("laptop", FROZEN, "4s", 1),
        pytest.param("owens", LEFT, "0:12", 1, marks=full),
        pytest.param("laptop", BUSY, "3s", None, marks=full),
        pytest.param("owens", FROZEN, "4s", 1, marks=full),
        pytest.param("laptop", LEFT, "12s", 1, marks=full),
    ],
    ids=["frozen", "left on slurm", "busy", "frozen on slurm", "left"],
)
def test_the_stall_limit_ends_the_job_for_good(request, place, code, limit, worker):
    shell = request.getfixturevalue(place)
    said = finish(start(shell, code, "--stall-limit", limit, "--resumable"), status=1, seconds=90).stderr
    assert "the job failed: --stall-limit ended it" in said
    assert (shell.why("run")["cause"], shell.why("run")["worker"]) == ("rank-stalled", worker)
    assert not Path("run/attempt_2").exists()


@pytest.mark.parametrize(
    "sign",
    [
        "print('.')",
        pytest.param("print('.', file=sys.stderr)", marks=full),
        pytest.param("from hpcflow import worker; worker.should_stop()", marks=full),
    ],
)
@pytest.mark.full
def test_progress_of_any_one_rank_keeps_the_job_alive(laptop, sign):
    Path("train.py").write_text(f"{RANK}for _ in range(16):\n    time.sleep(0.5)\n    if rank: {sign}")
    assert hpcflow.run("train.py", workers_per_node=2, stall_limit="3s").state == "completed"


@full
def test_the_steps_of_a_silent_fit_are_progress(laptop):
    Path("train.py").write_text(
        "import time, numpy as np, tensorflow as tf\nmodel = tf.keras.Sequential([tf.keras.layers.Dense(1)])\n"
        "model.compile('sgd', 'mse')\n"
        "slow = tf.keras.callbacks.LambdaCallback(on_batch_end=lambda b, logs: time.sleep(1))\n"
        "options = tf.data.Options()\n"
        "options.autotune.enabled = False\n"  # Its tuner may hold up the end of an epoch for longer than the limit.
        "data = tf.data.Dataset.from_tensors((np.ones((1, 1)), np.ones(1))).repeat(25).with_options(options)\n"
        "model.fit(data, verbose=0, callbacks=[slow])"
    )
    run = hpcflow.run("train.py", stall_limit="12s")
    assert run.state == "completed"
    assert not (run.path / "checkpoints").exists()


@full
def test_horovods_complaints_are_no_progress(laptop):
    code = "import horovod.tensorflow as hvd, time\nhvd.init()\nif hvd.rank(): time.sleep(600)\nhvd.allreduce([1.0])"
    code = "import tensorflow as tf\n" + code.replace("[1.0]", "tf.constant(1.0)")
    process = start(laptop, code, "--stall-limit", "15s", "--env", "HOROVOD_STALL_CHECK_TIME_SECONDS=2")
    assert "worker 1 has stalled" in finish(process, status=1, seconds=90).stderr
    assert (laptop.why("run")["cause"], laptop.why("run")["worker"]) == ("rank-stalled", 1)


@full
def test_a_rank_that_left_is_blamed_for_the_time_limit(owens):
    finish(start(owens, LEFT, "--time", "1"), status=1)
    assert (owens.why("run")["cause"], owens.why("run")["worker"]) == ("rank-stalled", 1)


@pytest.mark.parametrize("limit", ["soon", "0", "0s", "-5"])
def test_a_limit_that_is_no_time_is_refused(cli, limit):
    result = cli("render", "mnist", f"--stall-limit={limit}")
    assert (result.returncode, "is not a time" in result.stderr) == (2, True)
