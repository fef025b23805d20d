"""Faults made for real in the sandbox, and what `why` makes of them. test_slurm.py has more."""

import contextlib
import json
import os
import signal
from pathlib import Path

import psutil
import pytest
from support import eventually, finish, job_of, record

PLAIN = "import os, time\nrank = int(os.environ['SLURM_PROCID'])\nprint('up')\n"
HOROVOD = """
import time
import horovod.tensorflow as hvd, tensorflow as tf
hvd.init()
for step in range(10**6):
    if step == 5 and hvd.rank() == 1:
        FAULT
    hvd.allreduce(tf.constant(1.0), name="sum")
"""


def start(shell, code, *options):
    Path("train.py").write_text(code)
    words = ["--nodes", "2", "--gpus-per-node", "0", "--max-requeues", "0", "--out", "run", "--wait", *options]
    return shell.start("hpcflow", "run", "train.py", *words)


def started(shell, *options):
    process = start(shell, PLAIN + "time.sleep(900)", *options)
    outputs = [Path(f"run/attempt_1/worker_{rank}/stdout") for rank in (0, 1)]
    eventually(lambda: all(output.exists() and output.read_text() for output in outputs))
    eventually(lambda: "pid" in record("run", 1, "status.json"))
    return process, job_of("run")


def assert_ends_with(shell, process, cause, worker):
    said = finish(process, status=1).stderr
    found = shell.why("run")
    assert (found["cause"], found["worker"]) == (cause, worker), said
    assert said.endswith(f"  fix: {found['fix']}\n")
    return found


def test_an_import_error(owens):
    process = start(owens, PLAIN + "if rank == 1:\n    import cv2\ntime.sleep(900)")
    found = assert_ends_with(owens, process, "python-import-error", 1)
    assert "put opencv-python-headless in a requirements.txt" in found["fix"]


def test_an_exception_on_rank_1_only(owens):
    process = start(owens, HOROVOD.replace("FAULT", "{}['lr']"), "--via", "sbatch")
    found = assert_ends_with(owens, process, "python-exception", 1)
    assert 'train.py", line 7' in found["evidence"][0]
    assert found["evidence"][-1] == "KeyError: 'lr'"
    log = next(Path("run").glob("slurm-*.out")).rename("copied.out")
    assert (owens.why(log)["cause"], owens.why(log)["worker"]) == ("python-exception", 1)


@pytest.mark.full
def test_a_rank_that_hangs_is_named_while_the_job_runs_and_after(owens):
    process = start(owens, HOROVOD.replace("FAULT", "time.sleep(900)"), "--env", "HOROVOD_STALL_CHECK_TIME_SECONDS=3")
    log = Path("run/attempt_1/worker_0/stderr")
    eventually(lambda: log.exists() and log.read_text().count("Missing ranks") > 1)
    assert (owens.why("run")["cause"], owens.why("run")["worker"]) == ("rank-stalled", 1)
    owens("hpcflow", "cancel", "run")
    assert_ends_with(owens, process, "rank-stalled", 1)


@pytest.mark.full
def test_a_suspended_rank_is_named_though_nothing_is_logged(owens):
    process, _ = started(owens)
    os.kill(record("run", 1, "status.json")["pid"], signal.SIGSTOP)
    usage = Path("run/attempt_1/worker_1/usage.jsonl")
    eventually(lambda: usage.exists() and usage.read_text().count("\n") > 6)
    owens("hpcflow", "cancel", "run")
    assert_ends_with(owens, process, "rank-stalled", 1)


@pytest.mark.full
def test_preemption(owens):
    process, _ = started(owens, "--partition", "parallel")
    owens("scontrol", "update", "PartitionName=debug", "PriorityTier=10")
    try:
        owens("srun", "--partition=debug", "--nodes=2", "--exclusive", "true")
    finally:
        owens("scontrol", "update", "PartitionName=debug", "PriorityTier=1")
    assert assert_ends_with(owens, process, "preempted", None)["fix"] == "hpcflow resume run"


@pytest.mark.full
def test_a_node_that_goes_down(owens):
    process, _ = started(owens, "--via", "sbatch")
    status = record("run", 1, "status.json")
    supervisor = psutil.Process(status["supervisor_pid"])
    supervisor.suspend()  # A dead node says nothing more.
    try:
        owens("scontrol", "update", f"NodeName={status['host']}", "State=DOWN", "Reason=test")
        with contextlib.suppress(psutil.NoSuchProcess):
            supervisor.kill()
        assert_ends_with(owens, process, "node-failure", 1)
    finally:
        owens(
            "scontrol", "update", f"NodeName={status['host']}", "State=RESUME", status=None
        )  # It may be back already.


@pytest.mark.parametrize("plugin", ["pmix", "nonsense"])
@pytest.mark.full
def test_a_wrong_mpi_plugin(owens, plugin):
    Path("site.toml").write_text(f'extends = "owens"\nmpi.pmi = "{plugin}"')
    said = finish(start(owens, "from mpi4py import MPI", "--cluster", "site.toml"), status=1).stderr
    assert owens.why("run")["cause"] == "mpi-launch-failure", said
    assert "mpi.pmi" in owens.why("run")["fix"]


@pytest.mark.full
def test_a_real_time_limit(owens):
    process, _ = started(owens, "--time", "1")
    assert assert_ends_with(owens, process, "time-limit", None)["fix"] == "hpcflow resume run --time 00:02:00"


@pytest.mark.full
def test_a_study_runs_on_one_and_two_nodes(owens):
    words = ["--nodes", "1,2", "--out", "study", "--wait", "--", "--model", "softmax", "--epochs", "3"]
    assert "Recommended: " in owens("hpcflow", "scale", "mnist", *words).stdout
    rows = json.loads(owens("hpcflow", "scale", "study", "--format", "json").stdout)
    assert [(row["nodes"], row["workers"], row["state"]) for row in rows] == [(1, 1, "completed"), (2, 2, "completed")]
    assert rows[1]["speedup"] == pytest.approx(rows[1]["examples_per_second"] / rows[0]["examples_per_second"])
    assert all(row["cost"] > 0 for row in rows)


@pytest.mark.full
def test_accounting_adds_what_only_slurm_knows(accounted_owens):
    shell = accounted_owens
    Path("train.py").write_text("import time; time.sleep(2)")
    shell("hpcflow", "render", "train.py", "--gpus-per-node", "0", "--out", "run")
    shell("sbatch", "--wait", "--cpus-per-task=28", "--gpus-per-node=1", "job.txt", cwd="run")
    job_id = job_of("run")
    eventually(lambda: "COMPLETED" in shell("sacct", "-X", "-j", job_id).stdout)
    seconds = int(shell("sacct", "-Xnj", job_id, "-o", "ElapsedRaw").stdout)
    (row,) = shell.summary("run", "run")
    assert (row["job_seconds"], row["gpu_hours"]) == (seconds, pytest.approx(seconds / 3600))
    assert row["queue_seconds"] is not None


def test_slurms_word_explains_a_log_that_says_nothing(accounted_owens):
    shell = accounted_owens
    job_id = shell("sbatch", "--parsable", "--wrap", "echo working; exit 3").stdout.strip()
    eventually(lambda: "FAILED" in shell("sacct", "-X", "-j", job_id).stdout)
    assert (shell.why(job_id)["cause"], shell.why(job_id)["evidence"]) == ("unknown", ["working"])
