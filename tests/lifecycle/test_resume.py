"""Runs that are stopped, by real signals, real preemption and real time limits, and still finish."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import HPCFLOW, ROOT, eventually, finish, job_of, record

import hpcflow


def mnist(epochs, *options, out="run"):
    words = ["hpcflow", "run", "mnist", "--nodes", "2", "--out", out, *options]
    return [*words, "--", "--model", "softmax", "--epochs", epochs]


def training(attempt=1):
    eventually(Path(f"run/attempt_{attempt}/worker_1/metrics.jsonl").exists)


def assert_as_if_undisturbed(shell, epochs, undisturbed):
    rows = shell.summary("run", "epoch")
    assert [row["epoch"] for row in rows] == list(range(1, epochs + 1))
    assert rows[-1]["test_accuracy"] == pytest.approx(undisturbed, abs=0.005)
    assert shell.summary("run", "run")[0]["state"] == "completed"


EPOCHS = 90


@pytest.fixture(scope="module")
def undisturbed(owens, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed") / "run"
    owens(*mnist(EPOCHS, "--wait", out=out))
    return owens.summary(out, "run")[0]["test_accuracy"]


@pytest.mark.full
def test_at_the_warning_all_ranks_stop_and_the_job_requeues_up_to_its_cap(owens, undisturbed):
    process = owens.start(*mnist(EPOCHS, "--max-requeues", "1", "--wait"))
    for attempt in (1, 2):
        training(attempt)
        owens("scancel", "--signal=USR2", job_of("run", attempt))
    assert "hpcflow resume" in finish(process, status=1).stderr
    assert [row["state"] for row in owens.summary("run")] == ["interrupted"] * 2
    assert owens.why("run")["fix"] == "hpcflow resume run --time 02:00:00"
    owens("hpcflow", "resume", "run", "--wait")
    assert_as_if_undisturbed(owens, EPOCHS, undisturbed)
    assert owens.summary("run", "run")[0]["attempt"] == 3


@pytest.mark.full
def test_a_preempted_run_saves_and_finishes(owens, undisturbed):
    owens("scontrol", "update", "PartitionName=gpudebug", "PriorityTier=10")
    try:
        process = owens.start(*mnist(EPOCHS, "--via", "sbatch", "--wait"))
        training()
        owens("srun", "--partition=gpudebug", "--nodes=2", "--gpus-per-node=1", "--exclusive", "true")
    finally:
        owens("scontrol", "update", "PartitionName=gpudebug", "PriorityTier=1")
    finish(process)
    assert record("run", 0, "status.json")["state"] == "interrupted"
    assert_as_if_undisturbed(owens, EPOCHS, undisturbed)


@pytest.mark.full
def test_a_run_that_is_killed_while_it_writes_a_checkpoint_resumes(owens, undisturbed):
    process = owens.start(*mnist(EPOCHS, "--wait"))
    eventually(lambda: list(Path("run/checkpoints").glob("softmax*")))
    first = psutil.Process(record("run", 0, "status.json")["pid"])
    while True:  # Freeze it until it is caught with a checkpoint half written.
        if len(os.listdir("run/checkpoints")) > 1:
            first.suspend()
            eventually(lambda: first.status() == psutil.STATUS_STOPPED)
            if len(os.listdir("run/checkpoints")) > 1:
                break
            first.resume()
        assert first.is_running()
    first.kill()
    finish(process, status=1)
    owens("hpcflow", "resume", "run", "--wait")
    assert_as_if_undisturbed(owens, EPOCHS, undisturbed)
    assert len(os.listdir("run/checkpoints")) == 1


@pytest.mark.full
def test_a_cancelled_run_resumes_on_other_resources(owens):
    owens(*mnist(EPOCHS))
    training()
    owens("hpcflow", "cancel")
    assert "cancelled" in eventually(
        lambda: owens("hpcflow", "status", status=None).returncode and owens("hpcflow", "runs").stdout
    )
    owens("hpcflow", "resume", "--nodes", "1", "--time", "5", "--wait")
    rows = owens.summary("run", "epoch")
    assert [row["epoch"] for row in rows] == list(range(1, EPOCHS + 1))
    assert (rows[0]["workers"], rows[-1]["workers"]) == (2, 1)


@pytest.mark.full
def test_killing_one_rank_politely_is_still_a_failure(owens):
    process = owens.start(*mnist(100_000, "--wait"))
    training()
    os.kill(record("run", 1, "status.json")["pid"], signal.SIGTERM)
    assert "worker 1 failed: killed by SIGTERM" in finish(process, status=1, seconds=90).stderr


@pytest.mark.full
def test_the_callback_carries_a_keras_script_and_its_optimizer_through_a_requeue(owens):
    words = [
        "--nodes",
        "2",
        "--gpus-per-node",
        "0",
        "--via",
        "sbatch",
        "--out",
        "run",
        "--wait",
        "--",
        "--epochs",
        "30",
    ]
    process = owens.start("hpcflow", "run", ROOT / "examples" / "keras_horovod.py", *words)
    training()
    owens("scancel", "--signal=USR2", job_of("run"))
    finish(process)
    assert [row["epoch"] for row in owens.summary("run", "epoch")] == list(range(1, 31))
    assert not Path("run/attempt_1/worker_0/weights.npz").exists()
    assert Path("run/attempt_2/worker_0/weights.npz").exists()
    with np.load("run/checkpoints/keras-1.npz") as saved:
        assert 30 * 79 <= saved["arr_4"] < 31 * 79  # Adam's count of steps


@pytest.mark.full
@pytest.mark.parametrize("via", ["submitit", "sbatch"])
def test_a_run_outlives_a_real_time_limit(owens, undisturbed, via):
    process = owens.start(*mnist(EPOCHS, "--time", "2", "--via", via, "--wait"))
    training()
    slowed = psutil.Process(record("run", 1, "status.json")["pid"])
    slowed.suspend()  # So that the limit comes first, however fast the machine is.
    eventually(Path("run/attempt_1/worker_1/warned").exists)
    slowed.resume()
    finish(process)
    # A rank may stop with the others before its own signal comes.
    assert "SIGUSR2" in [record("run", rank, "interrupted.json")["signal"] for rank in (0, 1)]
    assert_as_if_undisturbed(owens, EPOCHS, undisturbed)


@pytest.mark.full
def test_the_time_limit_is_named_though_rank_0_stopped_before_it_heard_the_warning(owens):
    process = owens.start(*mnist(100000, "--max-requeues", "0", "--wait"))
    training()
    os.kill(record("run", 1, "status.json")["pid"], signal.SIGUSR2)
    finish(process, status=1)
    assert [record("run", rank, "interrupted.json")["signal"] for rank in (0, 1)] == [None, "SIGUSR2"]
    assert owens.why("run")["cause"] == "time-limit"


@pytest.mark.full
def test_twenty_runs_of_one_second_stay_apart(owens):
    Path("train.py").write_text("import sys; print('mine=' + sys.argv[1])")
    words = ["hpcflow", "run", "train.py", "--gpus-per-node", "0", "--via", "sbatch", "--"]
    folders = [finish(process).stdout.strip() for process in [owens.start(*words, number) for number in range(20)]]
    assert [hpcflow.open_run(folder).wait(120).summary().loc[0, "mine"] for folder in folders] == list(range(20))


@pytest.mark.full
def test_a_full_disk_corrupts_nothing(laptop):
    in_own_mounts = ["unshare", "--map-root-user", "--mount", "bash", "-c"]
    Path("disk").mkdir()
    if subprocess.run([*in_own_mounts, "mount -t tmpfs none disk"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, for a small file system")
    script = """
        hpcflow() { "$0" -m hpcflow "$@"; }
        mount -t tmpfs -o size=4m none disk
        hpcflow run mnist --out disk/run -- --model softmax --epochs 100 &
        until compgen -G 'disk/run/checkpoints/*' > /dev/null; do sleep 0.05; done
        while kill -0 $! 2> /dev/null; do cat /dev/zero >> disk/filler 2> /dev/null; done
        wait $! && exit 10
        hpcflow summary disk/run || exit 11
        hpcflow render mnist --out disk/second && exit 12
        [[ -e disk/second ]] && exit 13
        rm disk/filler
        hpcflow resume disk/run > /dev/null && cp -r disk/run run
    """
    laptop(*in_own_mounts, script, HPCFLOW[0])
    assert [row["epoch"] for row in laptop.summary("run", "epoch")] == list(range(1, 101))
