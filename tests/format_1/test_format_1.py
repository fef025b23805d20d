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
