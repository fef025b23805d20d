"""Time limits and preemption on a real Slurm that signals only a task's own process, by every way to start a job."""

import contextlib
import json
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from support import ROOT, eventually, finish, job_of, record, start_sandbox
from support.containers import with_apptainer
from support.private_network import INTERFACE, private_network

from hpcflow.sandbox import proctrack, software
from hpcflow.sites.loader import load_site

full = pytest.mark.full
# Each goes on until it is interrupted, however fast the machine is, and then has a few steps left.
KERAS = """
import os, time, numpy as np, tensorflow as tf, horovod.tensorflow.keras as hvd
from hpcflow import worker
hvd.init()
tf.keras.utils.set_random_seed(0)
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.Adam()), "mse")
def slow(batch, logs):
    if os.environ["HPCFLOW_ATTEMPT"] == "attempt_1":
        worker.log(batch=batch)
        time.sleep(0.4)
model.fit(np.ones((1000, 4)), np.ones(1000), 1, 1, 0, [tf.keras.callbacks.LambdaCallback(on_batch_end=slow)])
worker.log(steps=int(model.optimizer.iterations))
"""
COUNTING = """
import os, sys, time
from hpcflow import worker
print("up")
calls = 0
while os.environ["HPCFLOW_ATTEMPT"] == "attempt_1":
    calls += 1
    if worker.should_stop():
        worker.log(calls=calls)
        sys.exit()
    time.sleep(0.01 if worker.output_dir().name == "worker_0" else 0.013)
"""
OBLIVIOUS = "import os, time\nprint('up')\nif os.environ['HPCFLOW_ATTEMPT'] == 'attempt_1': time.sleep(900)\n"
MPIS = {"mpich": 'launcher = "mpiexec"', "openmpi": 'launcher = "mpiexec"\nfamily = "openmpi"\nmodules = ["openmpi/5"]'}
MNIST = ["--model", "softmax", "--epochs", "90"]


@pytest.fixture
def route(request):
    """A shell, and the options for one way to start the workers."""
    launcher, via = request.param
    if launcher == "srun":
        yield request.getfixturevalue("owens"), ["--via", via]
        return
    Path("site.toml").write_text(f'extends = "owens"\n[mpi]\n{MPIS[launcher]}')
    software.local_stack(load_site("site.toml"))  # While there is a network to fetch it from.
    # Open MPI's daemons refuse the loopback interface.
    with private_network() if launcher == "openmpi" else contextlib.nullcontext():
        for shell in start_sandbox("site.toml"):
            as_root = shell.changed(OMPI_ALLOW_RUN_AS_ROOT=1, OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1)
            yield as_root.changed(PRTE_MCA_oob_tcp_if_include=INTERFACE), ["--via", via]


def routes(*pairs):
    return pytest.mark.parametrize("route", pairs, indirect=True, ids="-".join)


def start(shell, code, *options):
    Path("train.py").write_text(code)
    return shell.start("hpcflow", "run", "train.py", "--nodes", "2", "--out", "run", "--wait", *options)


def all_up(name="stdout"):
    paths = [Path(f"run/attempt_1/worker_{rank}", name) for rank in (0, 1)]
    eventually(lambda: all(path.exists() and path.read_text() for path in paths))


def warn(shell):
    """As the job asked to be."""
    batch = ["--batch"] if "--signal=B:USR2" in Path("run/job.txt").read_text() else []
    shell("scancel", "--signal=USR2", *batch, job_of("run"))


def preempt(shell):
    shell("scontrol", "update", "PartitionName=gpudebug", "PriorityTier=10")
    try:
        shell("srun", "--partition=gpudebug", "--nodes=2", "--gpus-per-node=1", "--exclusive", "true")
    finally:
        shell("scontrol", "update", "PartitionName=gpudebug", "PriorityTier=1")


def assert_saved_and_requeued(shell, process):
    finish(process, seconds=300)
    assert [record("run", rank, "status.json")["state"] for rank in (0, 1)] == ["interrupted"] * 2
    (whole,) = shell.summary("run", "run")
    assert (whole["state"], whole["attempt"], whole["job_id"]) == ("completed", 2, job_of("run"))
    return whole


@pytest.mark.parametrize("cgroups", [True, False], ids=["as it may", "in imitation"])
def test_the_sandbox_signals_a_task_and_not_its_child(cgroups):
    child = "trap 'touch child' USR2 TERM; touch up; while :; do sleep 0.1; done"
    # The task gives its child time to note a signal and then ends it, since the imitation loses sight of an orphan.
    traps = "trap 'touch task' USR2\ntrap 'sleep 1; kill -9 $!; touch ended; exit' TERM"
    Path("task.sh").write_text(f'{traps}\nbash -c "{child}" &\nwhile :; do wait; done\n')
    unable = mock.patch.object(proctrack, "_make_cgroup", return_value=False)
    with contextlib.nullcontext() if cgroups else unable:
        for shell in start_sandbox("owens", trains=False):
            job_id = shell("sbatch", "--parsable", "--wrap", "srun bash task.sh").stdout.strip()
            eventually(Path("up").exists)
            shell("scancel", "--signal=USR2", job_id)
            eventually(Path("task").exists)
            shell("scancel", job_id)
            eventually(lambda: not shell("squeue", "--noheader").stdout)  # noqa: B023
            folder = Path(shell.variables["SLURM_CONF"]).parent
            if not cgroups:  # Without root, a newer slurmd would not start otherwise.
                release = int(shell("sinfo", "--version").stdout.split()[1][:2])
                assert (folder / "cgroup.conf").exists() == (release >= 24)
    assert Path("ended").exists()
    assert not Path("child").exists()
    assert not list(Path("/sys/fs/cgroup").glob(f"freezer/**/{folder.name}"))


@routes(("srun", "submitit"), ("mpich", "sbatch"))
def test_should_stop_is_true_on_all_ranks_at_the_same_call_and_the_job_is_requeued(route):
    shell, options = route
    process = start(shell, COUNTING, "--gpus-per-node", "0", *options)
    all_up()
    warn(shell)
    assert_saved_and_requeued(shell, process)
    calls = {json.loads(path.read_text())["calls"] for path in Path("run/attempt_1").glob("*/metrics.jsonl")}
    assert len(calls) == 1


@full
@routes(("srun", "submitit"), ("srun", "sbatch"), ("mpich", "submitit"), ("openmpi", "sbatch"))
@pytest.mark.parametrize("event", ["time limit", "preemption"])
def test_an_unedited_keras_script_whose_epoch_is_longer_than_its_time_gets_done(route, event):
    shell, options = route
    process = start(shell, KERAS, "--resumable", "--time", "2" if event == "time limit" else "10", *options)
    all_up("metrics.jsonl")
    if event == "preemption":
        preempt(shell)
    assert assert_saved_and_requeued(shell, process)["steps"] == 1000
    assert "continues (epochs done: 0;" in Path("run/attempt_2/worker_0/stdout").read_text()


@pytest.fixture(scope="module")
def undisturbed_mnist(owens, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed") / "run"
    owens("hpcflow", "run", "mnist", "--nodes", "2", "--out", out, "--wait", *MNIST)
    return record(out, 0, "training.json")["final_weights"]


@full
@routes(("srun", "submitit"), ("srun", "sbatch"), ("mpich", "submitit"), ("mpich", "sbatch"))
@pytest.mark.parametrize("event", [warn, preempt])
def test_mnist_ends_with_the_very_same_weights(route, event, undisturbed_mnist):
    shell, options = route
    process = shell.start("hpcflow", "run", "mnist", "--nodes", "2", "--out", "run", "--wait", *options, *MNIST)
    all_up("metrics.jsonl")
    trainer = psutil.Process(record("run", 1, "status.json")["pid"])
    trainer.suspend()  # So that it cannot finish first. A supervisor wakes a rank that it tells to stop.
    event(shell)
    if event is warn:
        eventually(Path("run/attempt_1/worker_1/warned").exists)
        trainer.resume()
    assert_saved_and_requeued(shell, process)
    assert record("run", 0, "training.json", attempt=2)["final_weights"] == undisturbed_mnist


@full
@pytest.mark.parametrize("event", [warn, preempt])
def test_signals_pass_through_apptainer(owens, image, event):
    process = start(with_apptainer(owens), COUNTING, "--image", image, "--allow-cpu")
    all_up()
    event(owens)
    assert_saved_and_requeued(owens, process)


@full
def test_resumable_requeues_a_task_that_knows_nothing_of_it(owens):
    process = start(owens, OBLIVIOUS, "--resumable", "--time", "2", "--gpus-per-node", "0")
    assert_saved_and_requeued(owens, process)


@full
def test_a_job_that_missed_its_warning_is_requeued_at_the_limit_itself(owens):
    Path("train.py").write_text(OBLIVIOUS)
    owens("hpcflow", "render", "train.py", "--resumable", "--time", "1", "--gpus-per-node", "0", "--out", "run")
    script = Path("run/job.txt")
    script.write_text(script.read_text().replace("#SBATCH --signal=USR2@15\n", ""))
    owens("hpcflow", "run", "run", "--wait")
    assert "DUE TO TIME LIMIT" in next(Path("run").glob("slurm-*.out")).read_text()
    assert owens.summary("run", "run")[0]["attempt"] == 2


@full
def test_a_cancelled_job_is_not_requeued_though_it_was_warned(owens):
    slow_to_save = COUNTING.replace("sys.exit()", "open('saving', 'w'); time.sleep(5); sys.exit()")
    process = start(owens, slow_to_save, "--gpus-per-node", "0", "--resumable")
    all_up()
    warn(owens)
    eventually(Path("saving").exists)
    owens("scancel", job_of("run"))
    finish(process, status=1)
    assert owens("squeue", "--noheader").stdout == ""
    assert owens.summary("run", "run")[0]["state"] == "cancelled"


@full
def test_the_example_of_a_loop_of_ones_own_ends_as_if_undisturbed(owens):
    words = ["hpcflow", "run", ROOT / "examples/own_loop.py", "--nodes", "2", "--gpus-per-node", "0", "--wait"]
    process = owens.start(*words, "--out", "run", "--", "--steps", "3000")
    all_up("metrics.jsonl")
    warn(owens)
    assert_saved_and_requeued(owens, process)
    owens(*words, "--out", "plain", "--", "--steps", "3000")
    with (
        np.load("run/attempt_2/worker_0/weights.npz") as ours,
        np.load("plain/attempt_1/worker_0/weights.npz") as plain,
    ):
        assert all(np.array_equal(ours[name], plain[name]) for name in plain.files)


def local_start(laptop, code, *options):
    Path("train.py").write_text(code)
    process = laptop.start("hpcflow", "run", "train.py", "--workers-per-node", "2", "--out", "run", *options)
    all_up()
    return process


def test_a_warning_to_one_rank_stops_all_though_one_is_ahead_in_a_collective(laptop):
    code = "from mpi4py import MPI\n" + COUNTING.replace("time.sleep(0.01 if", "MPI.COMM_WORLD.barrier() #")
    process = local_start(laptop, code)
    os.kill(record("run", 1, "status.json")["supervisor_pid"], signal.SIGUSR2)
    assert "it saved its work when told to stop" in finish(process, status=1, seconds=50).stderr
    assert len({row["calls"] for row in laptop.summary("run")}) == 1


def test_a_script_that_crashes_while_it_saves_has_failed(laptop):
    process = local_start(laptop, COUNTING.replace("sys.exit()", "raise OSError('no room')"))
    os.kill(int(job_of("run").removeprefix("local-")), signal.SIGUSR2)
    assert "failed: OSError: no room" in finish(process, status=1, seconds=50).stderr
    assert not Path("run/attempt_1/requeue").exists()


@pytest.mark.parametrize(("options", "state"), [(["--resumable"], "interrupted"), ([], "completed")])
def test_a_script_that_leaves_at_the_warning_by_its_own_handler(laptop, options, state):
    process = local_start(
        laptop, f"import signal, sys; signal.signal(12, lambda *_: sys.exit())\n{OBLIVIOUS}", *options
    )
    os.kill(int(job_of("run").removeprefix("local-")), signal.SIGUSR2)
    finish(process, status=None, seconds=50)
    assert [row["state"] for row in laptop.summary("run")] == [state] * 2
    assert ("use --resumable" in Path("run/local.out").read_text()) == (state == "completed")
