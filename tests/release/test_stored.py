"""What a release stored opens, runs and resumes in every later one. Never edit or remake the files in format_1/.

The first release wrote them all. Only the home folder's name was changed, and runtime/ is kept once, without the MNIST
sample, in runtime.tar.xz. Where train.py is given `fail`, it fails in its first attempt, as does the pool's input b.

run/ and interrupted/ are mnist on two nodes of a sandbox; the second saved its work when it was warned.
rendered/ and sweep/ are train.py for that sandbox. completed/, failed/, study/ and pool/ ran locally.
keras/ has the checkpoints that its script wrote on Keras 2 and 3.
"""

import shutil
import tarfile
from pathlib import Path

import pytest
from support import record, shown_in

import hpcflow
from hpcflow.worker.training import checkpoints
from hpcflow.worker.workloads.mnist import reader

HERE = Path(__file__).with_name("format_1")
full = pytest.mark.full


def restored(name):
    shutil.copytree(HERE / name, name, symlinks=True)
    with tarfile.open(HERE / "runtime.tar.xz") as archive:
        archive.extractall(name, filter="data")
    shutil.copy(reader.SAMPLE_FILE, Path(name, "runtime/hpcflow/worker/workloads/mnist"))
    return hpcflow.open_run(name)


@pytest.fixture
def laptop(laptop, worker_environment, tmp_path):
    """The release's recipe is not today's, and would be built anew."""
    shutil.copy(HERE / "inputs.txt", tmp_path)
    return laptop.changed(HPCFLOW_ENVIRONMENT=worker_environment, HOME=tmp_path)


def states(shell, run):
    return [row["state"] for row in shell.summary(run)]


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


@pytest.mark.parametrize(
    ("name", "state", "cause", "losses"),
    [
        ("rendered", "not_submitted", "none", []),
        ("completed", "completed", "none", [1, 0.5]),
        ("failed", "failed", "python-exception", []),
        ("sweep", "failed", "python-exception", [1, 0.5]),
        ("study", "completed", "none", [1, 0.5, 1, 0.5]),
        ("pool", "completed", "none", []),
    ],
)
def test_each_kind_of_folder_opens_and_is_left_as_it_was(cli, name, state, cause, losses):
    run = restored(name)
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    assert (run.state, hpcflow.why(run).cause, list(run.summary("epoch").get("loss"))) == (state, cause, losses)
    assert state.replace("_", " ") in shown_in(hpcflow.report(run, out="report.html")).replace("_", " ")
    assert {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()} == before


def test_a_site_file_still_runs_its_job(owens):
    code = HERE / "rendered/code/train.py"
    owens("hpcflow", "run", code, "--cluster", HERE / "site.toml", "--gpus-per-node", "0", "--out", "run", "--wait")
    assert "python/3.6-conda5.2" in record("run", 0, "probe.json")["modules"]


def test_a_rendered_folder_runs_with_sbatch_alone(owens):
    restored("rendered")
    owens("sbatch", "--wait", "job.txt", cwd="rendered")
    assert states(owens, "rendered") == ["completed"] * 2


@pytest.mark.parametrize(("options", "workers"), [([], 2), (["--nodes", "1"], 1)])
def test_a_rendered_folder_is_started_by_resume(owens, options, workers):
    restored("rendered")
    owens("hpcflow", "resume", "rendered", *options, "--wait")
    assert states(owens, "rendered") == ["completed"] * workers


def test_a_completed_run_is_not_run_again_until_it_is_edited(laptop):
    script = restored("completed").path / "job.txt"
    assert "has completed, so nothing was started" in laptop("hpcflow", "run", "completed").stderr
    script.write_text(script.read_text().replace("code/train.py", "code/train.py more"))
    laptop("hpcflow", "run", "completed")
    assert laptop.summary("completed", "run")[0]["attempt"] == 2


def test_a_failed_run_resumes_with_its_own_job_and_runtime(laptop):
    restored("failed")
    laptop("hpcflow", "resume", "failed")
    assert states(laptop, "failed") == ["completed"]
    assert Path("failed/job.txt").read_text() == (HERE / "failed/job.txt").read_text()
    assert not list(Path("failed").glob("*.before_*"))


def test_with_other_resources_it_gets_the_runtime_that_its_new_job_needs(laptop):
    restored("failed")
    laptop("hpcflow", "resume", "failed", "--workers-per-node", "2", "--resumable")
    assert states(laptop, "failed") == ["completed"] * 2
    assert hpcflow.open_run("failed").path.joinpath("plan.json").read_text().count('"HPCFLOW_RESUMABLE": "1"') == 1
    assert Path("failed/job.before_attempt_2.txt").read_text() == (HERE / "failed/job.txt").read_text()
    assert Path("failed/runtime.before_1/hpcflow/worker/callback.py").exists()
    assert Path("failed/runtime/hpcflow/worker/keras/callback.py").exists()
    assert not Path("failed/runtime/hpcflow/worker/callback.py").exists()


@pytest.mark.parametrize(("options", "workers"), [pytest.param([], 2, marks=full), (["--nodes", "1"], 1)])
def test_an_interrupted_training_goes_on_from_its_checkpoint(owens, options, workers):
    kept = list(restored("interrupted").summary("epoch")["loss"])
    assert owens.why("interrupted")["cause"] == "time-limit"
    owens("hpcflow", "resume", "interrupted", *options, "--wait")
    assert states(owens, "interrupted") == ["completed"] * workers
    assert record("interrupted", 0, "training.json", attempt=2)["resumed_from_epoch"] == len(kept) > 1
    epochs = owens.summary("interrupted", "epoch")
    assert [row["epoch"] for row in epochs] == list(range(1, 21))
    assert [row["loss"] for row in epochs[: len(kept)]] == pytest.approx(kept)


@pytest.mark.parametrize(("options", "workers"), [([], 1), (["--nodes", "2"], 2)])
def test_a_sweep_runs_only_its_failed_point_again(owens, options, workers):
    restored("sweep")
    owens("hpcflow", "resume", "sweep", *options, "--wait")
    rows = [(row["mode"], row["state"], row["attempt"], row["workers"]) for row in owens.summary("sweep", "run")]
    assert rows == [("pass", "completed", 1, 1), ("fail", "completed", 2, workers)]
    # The other point keeps the release's job.txt, whichever runtime the two now share.
    script = Path("sweep/point_0/job.txt")
    script.write_text(script.read_text().replace("--mode pass", "--mode again"))
    owens("hpcflow", "run", "sweep/point_0", "--wait")
    assert owens.summary("sweep/point_0", "run")[0]["attempt"] == 2


def test_a_study_is_tabulated():
    assert list(restored("study").scaling()["speedup"]) == [1, 2]


@pytest.mark.parametrize(("options", "workers"), [([], 1), (["--workers-per-node", "2"], 2)])
def test_a_pool_does_only_what_is_left(laptop, options, workers):
    assert restored("pool").status()["items"] == {"done": 2, "failed": 1}
    laptop("hpcflow", "resume", "pool", *options)
    assert [row["upper"] for row in laptop.summary("pool", "item")] == ["A", "B", "C"]
    assert states(laptop, "pool") == ["completed"] * workers
    again = "".join(path.read_text() for path in Path("pool/attempt_2").glob("*/items.jsonl"))
    assert '"b"' in again and '"a"' not in again
