"""Real TensorFlow, Horovod and MPI on this machine."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import assert_one_model, eventually, finish, record, sample_arrays

import hpcflow
from hpcflow.places.schedulers import local_jobs
from hpcflow.runs.folder import RunFolder
from hpcflow.sandbox import installs

LONG = ["--model", "softmax", "--epochs", "100000"]


def test_two_local_workers_train_one_model_and_end_with_the_summary(laptop, worker_environment):
    result = laptop("hpcflow", "run", "mnist", "--workers-per-node", "2", "--out", "run")
    assert "epoch 3/3" in result.stderr
    assert "completed, 2 workers" in result.stdout
    assert "MNIST sample" in result.stdout
    assert_one_model("run", 2)
    run = hpcflow.open_run("run")
    assert run.summary("run").loc[0, "test_accuracy"] > 0.93
    assert run.summary("epoch")[["examples", "test_examples"]].values.tolist() == [[6000, 1000]] * 3
    assert len(os.listdir("run/checkpoints")) == 1

    code = (
        "from tensorboard.backend.event_processing.event_accumulator import EventAccumulator as Events;"
        "print(*[event.value for event in Events('run/attempt_1/worker_1').Reload().Scalars('test_accuracy')])"
    )
    shown = subprocess.check_output([worker_environment / "bin" / "python", "-c", code], text=True).split()
    assert list(map(float, shown)) == pytest.approx(run.summary("epoch")["test_accuracy"].tolist())


def test_two_workers_take_the_step_that_arithmetic_says(laptop):
    """One step of softmax regression from zero: the mean gradient over both shards, at twice the rate."""
    words = ["--model", "softmax", "--epochs", 1, "--batch-size", 2750, "--learning-rate", 0.1]
    assert hpcflow.run("mnist", words, workers_per_node=2, out="run").state == "completed"
    arrays = sample_arrays()
    images, labels = arrays["x_train"][500:].reshape(-1, 784) / 255, np.eye(10)[arrays["y_train"][500:]]
    gradient = images.T @ (0.1 - labels) / len(images)
    with np.load(next(Path("run/checkpoints").iterdir())) as saved:
        np.testing.assert_allclose(saved["arr_0"], -0.2 * gradient, atol=1e-6)


@pytest.mark.full
def test_a_second_start_goes_on_from_the_checkpoint(laptop):
    run = hpcflow.run("mnist", ["--model", "softmax", "--epochs", 2])
    script = run.path / "job.txt"
    script.write_text(script.read_text().replace("--epochs 2", "--epochs 4"))
    epochs = hpcflow.run(run.path).summary("epoch")
    assert record(run.path, 0, "training.json", attempt=2)["resumed_from_epoch"] == 2
    assert epochs["epoch"].tolist() == [1, 2, 3, 4]
    assert epochs["loss"].is_monotonic_decreasing


@pytest.mark.parametrize(("processes", "state"), [(1, "failed"), pytest.param(3, "lost", marks=pytest.mark.full)])
def test_a_killed_rank_ends_the_run_and_is_named(laptop, processes, state):
    process = laptop.start("hpcflow", "run", "mnist", "--workers-per-node", "2", "--out", "run", "--", *LONG)
    eventually(Path("run/attempt_1/worker_1/metrics.jsonl").exists)
    worker = psutil.Process(record("run", 1, "status.json")["pid"])
    segments = [found.path for found in worker.memory_maps() if "mpich_shm" in found.path]
    victims = [worker, *worker.parents()][:processes]
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.send_signal(signal_number)
    assert "worker 1 failed" in finish(process, status=1, seconds=90).stderr
    assert [row["state"] for row in laptop.summary("run")] == ["stopped", state]
    assert segments
    assert not any(map(os.path.exists, segments))


def test_ctrl_c_stops_a_local_run_and_leaves_no_worker(laptop):
    process = laptop.start("hpcflow", "run", "mnist", "--workers-per-node", "2", "--out", "run", "--", *LONG)
    eventually(Path("run/attempt_1/worker_1/metrics.jsonl").exists)
    run = hpcflow.open_run("run")
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.1)
    assert "waiting or running" in laptop("hpcflow", "run", "run", status=2).stderr
    process.send_signal(signal.SIGINT)
    finish(process, status=130, seconds=90)
    assert run.state == "cancelled"
    assert not any(psutil.pid_exists(record("run", rank, "status.json")["pid"]) for rank in (0, 1))


@pytest.mark.full
@pytest.mark.parametrize("workers", [1, 2])
def test_the_cnn_reaches_98_5_percent_on_full_mnist(laptop, full_mnist, workers):
    whole = hpcflow.run("mnist", ["--data", full_mnist], workers_per_node=workers).summary("run").iloc[0]
    assert (whole["data"], whole["test_examples"]) == ("MNIST", 10_000)
    assert whole["test_accuracy"] >= 0.985


@pytest.mark.full
def test_softmax_ends_where_oscs_script_does(laptop, full_mnist):
    epochs = hpcflow.run("mnist", ["--model", "softmax", "--data", full_mnist]).summary("epoch")
    assert epochs["loss"].iloc[[0, 24]].tolist() == pytest.approx([1.184, 0.334], abs=0.003)
    assert epochs["test_accuracy"].iloc[-1] == pytest.approx(0.889, abs=0.003)


def test_a_rank_may_go_on_after_another_has_finished(laptop):
    Path("uneven.py").write_text(
        "import os, time\nfrom mpi4py import MPI\nMPI.Finalize()\ntime.sleep(int(os.environ['PMI_RANK']))"
    )
    assert "completed, 2 workers" in laptop("hpcflow", "run", "uneven.py", "--workers-per-node", "2").stdout


@pytest.mark.full
@pytest.mark.parametrize(("tensorflow", "python"), [("1.9.0", "3.6"), ("2.0.0", "3.7")])
def test_an_old_tensorflow_is_installed_and_trains_on_two_workers(laptop, tensorflow, python):
    shell = laptop.changed(PATH=f"{Path(installs.interpreter(python)).parent}:{laptop.variables['PATH']}")
    words = ["--tensorflow", tensorflow, "--workers-per-node", "2", "--out", "run", "--", "--epochs", "1"]
    shell("hpcflow", "run", "mnist", *words)
    versions = record("run", 1, "status.json")["versions"]
    assert (versions["tensorflow"], versions["python"][:3]) == (tensorflow, python)
    assert_one_model("run", 2)


def test_a_job_whose_shell_is_only_just_starting_has_not_ended(monkeypatch):
    folder = RunFolder(hpcflow.render("mnist", out="run").path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd="run") as shell:
        monkeypatch.setattr(psutil.Process, "cmdline", lambda _: [])  # as Linux shows it in the middle of exec
        assert local_jobs.states([(folder, f"local-{shell.pid}")])[0].phase == "running"
