"""Real Slurm, Lmod, MPI, Horovod and TensorFlow, in the sandbox."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from support import OLD_PITZER, assert_one_model, eventually, finish, record, start_sandbox

SITES = {"owens": "owens", "pitzer": OLD_PITZER}  # What the sandbox of each fixture was made from.
ROUTES = ["submitit", "sbatch"]
SHORT = ["--", "--epochs", "1"]
LONG = ["--", "--model", "softmax", "--epochs", "100000"]


def run_words(cluster, *more):
    return ["hpcflow", "run", "mnist", "--cluster", cluster, "--nodes", "2", "--out", "run", *more]


def assert_trained_on_two_nodes(shell, run, per_node):
    rows = shell.summary(run)
    assert [row["state"] for row in rows] == ["completed"] * 2 * per_node
    hosts = [row["host"] for row in rows]
    assert hosts == [hosts[0]] * per_node + [hosts[-1]] * per_node
    assert hosts[0] != hosts[-1]
    assert_one_model(run, 2 * per_node)
    assert "cuda/9.2.88" in record(run, 1, "probe.json")["modules"]


@pytest.mark.parametrize(("cluster", "per_node"), [("owens", 1), pytest.param("pitzer", 2, marks=pytest.mark.full)])
def test_submitit_trains_one_model_on_two_nodes(request, cluster, per_node):
    shell = request.getfixturevalue(cluster)
    assert "through submitit" in shell(*run_words(SITES[cluster], "--wait", *SHORT)).stderr
    assert len(list(Path("run/submitit").glob("*_result.pkl"))) == 2 * per_node
    assert_trained_on_two_nodes(shell, "run", per_node)


@pytest.mark.parametrize(("cluster", "per_node"), [("owens", 1), pytest.param("pitzer", 2, marks=pytest.mark.full)])
def test_a_moved_folder_trains_with_sbatch_alone(request, tmp_path, cluster, per_node):
    shell = request.getfixturevalue(cluster)
    shell("hpcflow", "render", "mnist", "--cluster", SITES[cluster], "--nodes", "2", "--out", "run", *SHORT)
    moved = shutil.move("run", tmp_path / "some where: else")
    (tmp_path / "home").mkdir()
    stranger = shell.changed(HOME=tmp_path / "home", PATH="/usr/bin:/bin", HPCFLOW_CACHE_DIR=None, XDG_CACHE_HOME=None)
    stranger("sbatch", "job.txt", cwd=moved)
    exit_code = Path(moved, "attempt_1", "exit_code")
    assert eventually(lambda: exit_code.exists() and exit_code.read_text(), 300) == "0\n"
    assert_trained_on_two_nodes(shell, moved, per_node)


def test_without_leave_to_use_the_cpu_the_job_fails(owens):
    result = owens.changed(HPCFLOW_ALLOW_CPU=None)(*run_words("owens", "--wait"), status=1)
    assert "GPUs were asked for, but TensorFlow 2.15.1 sees none" in result.stderr
    assert owens.summary("run", "epoch") == []
    assert re.search(r"\ngpu-not-visible \(worker .\): this job has no GPU", result.stderr)


@pytest.mark.full
def test_the_allow_cpu_flag_gives_that_leave(owens):
    owens.changed(HPCFLOW_ALLOW_CPU=None)(*run_words("owens", "--allow-cpu", "--wait", *SHORT))
    assert [row["device"] for row in owens.summary("run")] == ["CPU", "CPU"]
    assert "completed, but on the CPU" in owens.why("run")["message"]


@pytest.mark.parametrize(("cluster", "hosts"), [("owens", 2), pytest.param("pitzer", 1, marks=pytest.mark.full)])
@pytest.mark.full
def test_the_probe_tries_a_convolution_and_an_allreduce_on_compute_nodes(request, cluster, hosts):
    result = request.getfixturevalue(cluster)(
        "hpcflow", "check-cuda", "--cluster", SITES[cluster], "--probe", "--json", status=3
    )
    report = json.loads(result.stdout)
    assert [(row["convolution"], row["allreduce"]) for row in report["workers"]] == [(True, True)] * 2
    assert len({row["host"] for row in report["workers"]}) == hosts
    assert report["workers"][0]["machine"]["tensorflow"]["version"] == "2.15.1"
    assert "says nothing about GPUs" in report["findings"][-1]["message"]


@pytest.mark.full
def test_a_probe_that_finds_no_gpu_says_no(owens):
    result = owens.changed(HPCFLOW_ALLOW_CPU=None)("hpcflow", "check-cuda", "--probe", status=1)
    assert "error: TensorFlow saw no GPU for worker 1" in result.stdout


def test_ranks_that_mpi_leaves_alone_do_not_train(owens):
    Path("site.toml").write_text('extends = "owens"\nmpi.pmi = "none"')
    result = owens(*run_words("site.toml", "--wait"), status=1)
    assert "MPI joined 1 of this job's workers, but 2 were planned" in result.stderr
    assert owens.why("run")["cause"] == "mpi-launch-failure"


@pytest.mark.parametrize(
    ("module", "said", "cause", "fix"),
    [
        ("cuda/9.2.89", "a module did not load", "module-not-found", "module load cuda/9.2.88"),
        ("python/3.6", "python/3.6-conda5.2 did not stay loaded", "module-conflict", "module purge"),
    ],
)
@pytest.mark.full
def test_a_module_that_does_not_load_stops_the_job(owens, module, said, cause, fix):
    Path("site.toml").write_text(f'extends = "owens"\nstacks."1.9.0".modules = ["{module}"]')
    refusal = owens(*run_words("site.toml"), status=1).stderr
    assert "nothing was submitted" in refusal
    assert ("similar modules on the cluster: cuda/9.2.88" in refusal) == (cause == "module-not-found")
    owens("sbatch", "--wait", "run/job.txt", cwd=".", status=1)  # From outside, too, it finds its folder.
    shutil.move(next(Path().glob("slurm-*.out")), "run")
    (whole,) = owens.summary("run", "run")
    assert whole["state"] == "failed"
    assert said in whole["note"]
    assert [row["state"] for row in owens.summary("run")] == ["not_started"] * 2
    found = owens.why("run", "--cluster", "owens")
    assert (found["cause"], found["worker"]) == (cause, None)
    assert fix in found["fix"]


def assert_worker_1_is_blamed(shell, process, state, cause):
    result = finish(process, status=1, seconds=90)
    assert f"worker 1 failed: {cause}" in result.stderr
    bystander, culprit = (row["state"] for row in shell.summary("run"))
    assert bystander in ("stopped", "interrupted")  # It can save if the culprit's training outlives its parent.
    assert culprit == state
    (whole,) = shell.summary("run", "run")
    assert (whole["state"], whole["failed_worker"]) == ("failed", 1)
    assert "ExitCode=1:0" in shell("scontrol", "show", "job", whole["job_id"]).stdout


@pytest.mark.parametrize(
    ("via", "victim", "state", "cause"),
    [
        ("submitit", "worker", "failed", "killed by SIGKILL"),
        pytest.param("sbatch", "worker", "failed", "killed by SIGKILL", marks=pytest.mark.full),
        pytest.param("sbatch", "supervisor", "lost", "it ended without a record", marks=pytest.mark.full),
        pytest.param("submitit", "task", "failed", "the process that started it was killed", marks=pytest.mark.full),
    ],
)
@pytest.mark.full
def test_a_killed_rank_fails_the_run_and_is_named(owens, via, victim, state, cause):
    process = owens.start(*run_words("owens", "--via", via, "--wait", *LONG))
    eventually(Path("run/attempt_1/worker_1/metrics.jsonl").exists)
    worker = psutil.Process(record("run", 1, "status.json")["pid"])
    {"worker": worker, "supervisor": worker.parent(), "task": worker.parent().parent()}[victim].kill()
    if victim == "task":  # Under cgroups, Slurm kills what a task leaves behind, usually before it can say a word.
        eventually(lambda: process.poll() is not None, 90)
        if record("run", 1, "status.json")["state"] == "running":
            state, cause = "lost", "it ended without a record"
    assert_worker_1_is_blamed(owens, process, state, cause)


@pytest.mark.parametrize("via", ["submitit", pytest.param("sbatch", marks=pytest.mark.full)])
def test_an_exception_in_one_rank_fails_the_run_and_is_named(owens, via):
    process = owens.start(*run_words("owens", "--via", via, "--wait", *LONG))
    metrics = Path("run/attempt_1/worker_1/metrics.jsonl")
    eventually(metrics.exists)
    Path("trap").symlink_to("/dev/full")
    os.replace("trap", metrics)  # Rank 1's disk fills up.
    eventually(lambda: record("run", 1, "status.json")["state"] == "failed", 30)
    metrics.unlink()
    assert_worker_1_is_blamed(owens, process, "failed", "OSError: [Errno 28] No space left")
    assert (owens.why("run")["cause"], owens.why("run")["worker"]) == ("disk-quota", 1)


@contextlib.contextmanager
def everything_pending(shell):
    shell("scontrol", "update", "PartitionName=gpudebug", "State=DOWN")
    try:
        yield
    finally:
        shell("scancel", "--partition=gpudebug")
        shell("scontrol", "update", "PartitionName=gpudebug", "State=UP")


def test_both_routes_ask_slurm_for_the_same(owens):
    name = 'it\'s "my" 50% \\ $(job) #1'
    options = ["--nodes", "2", "-p", "gpudebug", "-A", "PAS1", "--time", "45", "--job-name", name]
    options += ["--mem", "1G", "--sbatch=--comment=x", "--mail-user", "me@localhost"]
    meddling = owens.changed(SBATCH_TIMELIMIT="5", SBATCH_ACCOUNT="other", SLURM_NTASKS="9")
    asked, launched = {}, {}
    with everything_pending(owens):
        for via in ROUTES:
            folder = f"{via}'s $(run)"
            meddling("hpcflow", "run", "mnist", *options, "--via", via, "--out", folder)
            (whole,) = owens.summary(folder, "run")
            assert whole["state"] == "pending"
            shown = owens("scontrol", "show", "job", whole["job_id"]).stdout
            assert f"JobName={name}\n" in shown
            fields = dict(re.findall(r"(\S+?)=(\S*)", shown))
            asked[via] = {key: value for key, value in fields.items() if not re.match(ITS_OWN, key)}
            script = owens("scontrol", "write", "batch_script", whole["job_id"], "-").stdout
            words = shlex.split(re.search(r"(?m)^srun .*", script.replace("\\\n", ""))[0])
            launched[via] = {word for word in words if word.startswith("--")} - {"--unbuffered", "--output"}
    assert asked["submitit"] == asked["sbatch"]
    assert (asked["sbatch"]["Requeue"], asked["sbatch"]["MinMemoryNode"], asked["sbatch"]["Comment"]) == (
        "1",
        "1G",
        "x",
    )
    assert launched["submitit"] == launched["sbatch"] >= {"--mpi=pmi2", "--kill-on-bad-exit=1"}
    assert asked["sbatch"]["CPUs/Task"] == "28"
    wanted = {"NumCPUs": "56", "NumTasks": "2", "TimeLimit": "00:45:00", "Account": "pas1", "TresPerNode": "gres:gpu:1"}
    got = {key: asked["sbatch"][key].lower().replace("gres/", "gres:") for key in wanted}
    assert got == wanted


ITS_OWN = (
    r"JobId|Priority|Reason|AllocNode|Command|WorkDir|Std|(Submit|Eligible|Accrue|Start|End)Time|LastSched|Scheduler"
)


def test_a_waiting_job_can_be_cancelled_from_python(owens):
    code = "import hpcflow; r = hpcflow.run('mnist', partition='gpudebug'); print(r.state); r.cancel()"
    code += "; print(r.wait().state)"
    with everything_pending(owens):
        assert owens(sys.executable, "-c", code).stdout.split() == ["pending", "cancelled"]


def test_ctrl_c_leaves_a_cluster_job_alone(owens):
    with everything_pending(owens):
        process = owens.start(*run_words("owens", "-p", "gpudebug", "--wait"))
        eventually(lambda: "waiting" in process.stderr.readline())
        process.send_signal(signal.SIGINT)
        assert "The job continues" in finish(process, status=130).stderr
        assert owens.summary("run", "run")[0]["state"] == "pending"


@pytest.mark.parametrize("via", ROUTES)
def test_slurms_own_refusal_is_passed_on_once(owens, via):
    Path("site.toml").write_text('extends = "owens"\nnode_types.gpu.gpus = 8')
    result = owens(*run_words("site.toml", "--via", via), status=1)
    assert result.stderr.count("node configuration is not available") == 1
    assert "Traceback" not in result.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    ("mpi", "via"),
    [
        ('launcher = "mpiexec"', "submitit"),
        ('launcher = "mpiexec"', "sbatch"),
        ('family = "openmpi"\npmi = "pmix"\nmodules = ["openmpi/5.0.2"]', "submitit"),
    ],
)
def test_other_launchers_and_mpis_train_too(mpi, via):
    Path("site.toml").write_text(f'extends = "owens"\n[mpi]\n{mpi}')
    with contextlib.contextmanager(start_sandbox)("site.toml") as shell:
        shell(*run_words("site.toml", "--via", via, "--wait", *SHORT))
        assert_trained_on_two_nodes(shell, "run", 1)
