"""What a release stored opens in every later one. Never edit or remake the files beside this test.

run/ is a sandbox's two-node job, without its runtime/ folder and with another home folder's name.
keras/ has the checkpoints that its script wrote on Keras 2 and 3.
"""

import shutil
from pathlib import Path

import pytest

import hpcflow
from hpcflow.worker import checkpoints

HERE = Path(__file__).parent


def test_a_finished_run_opens_whole(cli):
    run = hpcflow.open_run(shutil.copytree(HERE / "run", "run"))
    assert (run.state, run.job_id, hpcflow.why(run).cause) == ("completed", "2775128", "gpu-not-visible")
    workers = run.summary()
    assert list(workers["host"]) == ["gpu-01", "gpu-02"]
    assert list(workers["loss"]) == pytest.approx([1.6259, 1.6332], abs=1e-4)
    assert list(run.summary("epoch")["test_accuracy"]) == pytest.approx([0.713, 0.741])
    assert "epoch 2/2" in run.logs()
    assert "Learning curves" in hpcflow.report(run).read_text()
    position, arrays = checkpoints.load(run.path / "checkpoints/softmax-31639c5b.npz")
    assert (position.epoch, arrays[0].shape) == (2, (784, 10))


def test_a_site_file_still_gives_its_job(cli):
    script = (hpcflow.render("mnist", cluster=str(HERE / "site.toml"), nodes=2).path / "job.txt").read_text()
    for line in "--cpus-per-task=28", "--gpus-per-node=1", "load mvapich2/2.3.4 python/3.6-conda5.2 cuda/9.2.88":
        assert line in script


def test_a_run_that_is_resumed_with_new_options_gets_the_runtime_that_its_new_job_needs(cli, monkeypatch):
    submitted = []
    monkeypatch.setattr("hpcflow.api.handles.submit", lambda folder, _: submitted.append(folder.plan))
    run = hpcflow.open_run(shutil.copytree(HERE / "run", "run"))
    status = Path("run/attempt_1/worker_1/status.json")
    status.write_text(status.read_text().replace("completed", "failed"))
    Path("run/runtime/hpcflow/worker").mkdir(parents=True)
    Path("run/runtime/hpcflow/worker/callback.py").write_text("# of the first release")
    run.resume(resumable=True)
    assert [plan.variables["HPCFLOW_RESUMABLE"] for plan in submitted] == ["1"]
    assert Path("run/job.before_attempt_2.txt").read_text() == (HERE / "run/job.txt").read_text()
    assert Path("run/runtime.before_1/hpcflow/worker/callback.py").read_text() == "# of the first release"
    assert Path("run/runtime/hpcflow/worker/keras/callback.py").exists()
    assert not Path("run/runtime/hpcflow/worker/callback.py").exists()
