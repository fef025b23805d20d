"""Advice must suit the run that it is given for."""

import json
from pathlib import Path

import pytest
from support.fabricated import attempt, script, worker

import hpcflow
from hpcflow.api import waiting

ALLOWED = (
    "warning: GPUs were asked for, but TensorFlow 2.15.1 sees none for this worker; training on the CPU, as allowed\n"
)
STORED = Path(__file__).parents[1] / "release/format_1/run/attempt_1/worker_0"


@pytest.mark.parametrize(("said", "start"), [(ALLOWED, "none is needed in the sandbox"), ("", "tell the cluster's")])
def test_a_completed_run_that_had_no_gpu_is_repeated_and_not_resumed(cli, said, start):
    run = hpcflow.render("mnist", cluster="owens", out="run")
    path = worker(attempt(run, workers=1), 0)
    (path / "training.json").write_text('{"device": "CPU"}')
    (path / "probe.json").write_bytes((STORED / "probe.json").read_bytes())
    (path / "stderr").write_text(said)
    fix = hpcflow.why("run").fix
    assert fix.startswith(start) and fix.endswith("then: hpcflow rerun run")


@pytest.mark.parametrize(
    ("code", "advice"),
    [("import horovod.tensorflow", "try more --workers-per-node"), ("", "ask for fewer with --cpus-per-task")],
)
def test_more_workers_are_advised_only_for_a_script_that_can_use_them(cli, code, advice):
    Path("train.py").write_text(code)
    run = hpcflow.render("train.py", cluster="owens", gpus_per_node=0, cpus_per_task=4, out="run")
    worker(attempt(run, workers=1), 0, updated=110, ended=110, cores=4, cpu_seconds=16)
    assert f"the cores were busy 4% of the time: {advice}" in run.summary("run")["advice"].item()


@pytest.mark.parametrize(
    ("cancelled", "tally"), [(2, "2 of 2 points were cancelled"), (1, "1 of 2 points failed, and 1 was cancelled")]
)
def test_cancelled_points_are_not_called_failed(cli, cancelled, tally):
    sweep = script(grid={"rate": [1, 2]})
    for index, run in enumerate(sweep.runs):
        worker(attempt(run, workers=1), 0, state="failed", exit_code=1, cause="it stopped")
        if index < cancelled:
            (run.path / "submission.json").write_text(json.dumps({"job_id": "101", "cancelled": "101"}))
    assert waiting.failure(sweep).message == tally
    assert hpcflow.why("run").message.startswith(f"{tally}; in point_")
