"""The doctor, on two separate hosts that a site file describes wrongly."""

import contextlib
import os
import signal
import tomllib
from pathlib import Path

import pytest
from support import eventually, finish, harsh_sandbox
from support.doctor import CAMPUS, assert_trains_on_two_nodes, examine, states

from hpcflow.checkup.trials import with_reason

full = pytest.mark.full
RENAMED = 'partitions = { gpu = false, gpu-old = { node_types = ["gpu"] } }\n'
NO_SUCH_PYTHON = 'stacks."2.15.1" = { python = "3.10", python_module = "python/3.10" }\n'


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.getbasetemp()), harsh_sandbox(CAMPUS, real_stacks=False) as shell:
        yield shell.changed(HPCFLOW_START_SECONDS=10)


@pytest.fixture
def campus(sandbox):
    yield sandbox
    sandbox("scancel", f"--user={os.getuid()}")
    sandbox("scontrol", "update", "PartitionName=gpu", "State=UP")
    eventually(lambda: not sandbox("squeue", "--noheader").stdout)


@pytest.mark.full
def test_a_site_that_is_wrong_in_three_ways_is_mended_in_one_job(campus):
    report = examine(campus, f'{RENAMED}{NO_SUCH_PYTHON}mpi.pmi = "none"', "--out", "ours.toml")
    mended = dict.fromkeys(["account", "modules", "ranks"], "mended")
    assert states(report) == dict.fromkeys(report["rungs"], "works") | mended | {"gpu": "cannot tell"}
    assert report["works"] is None and len(report["jobs"]) == 1
    assert report["shown"].startswith(
        "At most 4 jobs of 20 minutes, on 2 of Campus's nodes: 2.67 GPU-hours, 21.33 core"
    )
    assert "over MPI, at" in report["rungs"]["allreduce"]["message"]
    assert "Slurm's timer" in report["rungs"]["signal"]["message"]
    assert tomllib.loads(Path("ours.toml").read_text()) == {
        "extends": "./given.toml",
        "partitions": {"gpu-old": {"automatic": False}, "gpu": {"node_types": ["gpu"], "max_time": "12:00:00"}},
        "stacks": {"2.15.1": {"python": "3.11", "python_module": "python/3.11"}},
        "mpi": {"pmi": "pmi2"},
    }
    assert_trains_on_two_nodes(campus, "ours.toml")


@full
def test_a_site_that_works_gets_no_file(campus):
    result = campus("hpcflow", "doctor", status=3)
    assert "Cannot tell: some checks gave no answer, but none failed." in result.stdout and "Wrote" not in result.stdout
    assert "mended" not in result.stderr and not list(Path().glob("*.toml"))


@full
@pytest.mark.parametrize(
    ("wrong", "rung", "changes"),
    [
        ("node_types.gpu.cores = 64", "account", {"node_types": {"gpu": {"cores": 8}}}),
        ('gpu_request = { gres = "gpus:{per_node}" }', "account", {"gpu_request": {"gpus-per-node": "{per_node}"}}),
        (
            'partitions.gpu.request = { constraint = "ampere" }',
            "account",
            {"partitions": {"gpu": {"request": {"constraint": False}}}},
        ),
        (
            'defaults.time = "24:00:00"\npartitions.gpu.max_time = "2-00:00:00"\nnode_types.gpu.gpus = 4',
            "account",
            {"node_types": {"gpu": {"gpus": 1}}, "partitions": {"gpu": {"max_time": "12:00:00"}}},
        ),
        ('mpi.modules = ["gcc/9.1.0", "mpich/3.2"]', "modules", {"mpi": {"modules": ["gcc/12.3.0", "mpich/4.3"]}}),
        (
            'mpi = { family = "openmpi", modules = ["openmpi/4.1"], pmi = "pmix" }',
            "modules",
            {"mpi": {"modules": ["mpich/4.3"], "family": "mpich", "pmi": "pmi2", "options": []}},
        ),
        ('mpi.pmi = "cray_shasta"', "ranks", {"mpi": {"pmi": "pmi2"}}),
        ('mpi.options = ["--network=sharp", "--no-such-option"]', "ranks", {"mpi": {"options": []}}),
        (
            'mpi.launcher = "mpirun"\nvariables.HYDRA_LAUNCHER = "none"',
            "ranks",
            {"mpi": {"pmi": "pmi2", "launcher": "srun"}},
        ),
        (
            'variables.FI_TCP_IFACE = "lo"\nvariables.FI_PROVIDER = "tcp"',
            "ranks",
            {"variables": {"FI_TCP_IFACE": False}},
        ),
        (
            'variables.FI_TCP_IFACE = "lo"\nvariables.FI_PROVIDER = "tcp"\nmpi.pmi = "none"',
            "ranks",
            {"mpi": {"pmi": "pmi2"}, "variables": {"FI_TCP_IFACE": False}},
        ),
    ],
    ids=[
        "cores",
        "request",
        "constraint",
        "limits",
        "versions",
        "family",
        "pmi",
        "options",
        "launcher",
        "interface",
        "two",
    ],
)
def test_it_writes_just_what_worked_and_that_trains(campus, wrong, rung, changes):
    report = examine(campus, wrong)
    assert [name for name, state in states(report).items() if state == "mended"] == [rung]
    assert report["changes"] == changes and len(report["jobs"]) == 1
    assert Path(report["site_file"]).name == "campus-mended.toml"
    assert_trains_on_two_nodes(campus, report["site_file"])


@full
def test_where_no_launcher_can_start_mpi_the_other_engine_is_taken(campus):
    report = examine(campus.changed(MPIR_CVAR_CH4_NETMOD="none"))
    assert report["changes"] == {"defaults": {"engine": "tf"}}
    assert "a script that uses Horovod may still fail" in report["rungs"]["ranks"]["message"]
    assert "over gRPC" in report["rungs"]["allreduce"]["message"]
    assert_trains_on_two_nodes(campus.changed(MPIR_CVAR_CH4_NETMOD="none"), report["site_file"])


def test_a_partition_that_is_down_is_for_the_help_desk(campus):
    campus("scontrol", "update", "PartitionName=gpu", "State=INACTIVE")
    report = examine(campus, status=1)
    assert list(states(report).values()) == ["fails", *["cannot tell"] * 7]
    assert (report["works"], report["jobs"], report["site_file"], report["folder"]) == (False, [], None, None)
    assert "sbatch --test-only --partition=gpu --nodes=2" in report["note"] and "not available" in report["note"]


@full
def test_the_note_names_a_node_that_is_out_of_service(campus):
    campus("scontrol", "update", "NodeName=gpu-02", "State=DRAIN", "Reason=bad DIMM")
    try:
        assert "These nodes are out of service:\n    gpu-02: bad DIMM\n" in examine(campus, status=1)["note"]
    finally:
        campus("scontrol", "update", "NodeName=gpu-02", "State=RESUME")


@full
def test_a_variable_that_keeps_python_from_starting_is_dropped(campus):
    report = examine(campus, 'variables = { LAB = "kept", PYTHONHOME = "/opt/gone" }')
    assert report["changes"] == {"variables": {"PYTHONHOME": False}} and len(report["jobs"]) == 1
    # How much of Python's complaint is left varies, as srun drops output when it ends a step by force.
    assert "at first: no worker started" in report["rungs"]["gpu"]["message"]
    assert "srun:" not in report["rungs"]["gpu"]["message"]
    assert_trains_on_two_nodes(campus, report["site_file"])


@pytest.mark.parametrize(
    "reason",
    [[], ["ModuleNotFoundError: No module named 'encodings'"], ["srun: error: Unable to create step for job 7"]],
)
def test_the_end_of_a_step_is_not_given_as_its_reason(reason):
    ending = [
        "srun: error: gpu-02: task 1: Exited with exit code 1",
        "srun: launch/slurm: _step_signal: Terminating StepId=7.1",
        "slurmstepd-gpu-01: error: *** STEP 7.1 ON gpu-01 CANCELLED AT 2026-12-30T00:24:43 ***",
        "srun: error: gpu-01: tasks 2-3: Terminated",
        "srun: Force Terminated StepId=7.1",
    ]
    assert with_reason("no worker started", reason + ending) == ": ".join(["no worker started", *reason])


def test_the_note_holds_no_secret(campus, tmp_path):
    Path("modules/site").mkdir(parents=True)
    Path("modules/site/1.lua").write_text(
        'LmodError(os.getenv("LAB_TOKEN") .. " https://me:hunter2@licences/ refused")'
    )
    path = f"{tmp_path}/modules:{campus.variables['MODULEPATH']}"
    own = 'stacks."2.15.1" = { build = "site", python_module = "site/1" }'
    report = examine(campus.changed(MODULEPATH=path, LAB_TOKEN="s3cr3t-value"), own, status=1)
    assert "module load gcc/12.3.0 mpich/4.3 site/1" in report["note"] and "refused" in report["note"]
    assert "s3cr3t" not in str(report) and "hunter2" not in str(report)


def test_a_folder_that_the_nodes_do_not_share_is_named(campus):
    folder = Path("/dev/shm", f"hpcflow-test-{os.getpid()}")
    folder.mkdir()
    try:
        result = campus("hpcflow", "doctor", cwd=folder, status=1)
    finally:
        campus("rm", "-r", folder)
    assert "may not be able to see /dev/shm" in result.stderr and "help desk" not in result.stdout


@pytest.mark.parametrize(
    ("state", "number"), [("PENDING", signal.SIGINT), pytest.param("RUNNING", signal.SIGTERM, marks=full)]
)
def test_an_interruption_leaves_no_job(campus, state, number):
    def ours(*states):
        listed = campus("squeue", "--noheader", f"--states={','.join(states)}", "--format=%j").stdout
        return "hpcflow-doctor" in listed

    if state == "PENDING":
        campus("sbatch", "--nodes=2", "--exclusive", "--wrap=sleep 600")
    doctor = campus.start("hpcflow", "doctor")
    eventually(lambda: ours(state))
    doctor.send_signal(number)
    assert "Traceback" not in finish(doctor, 128 + number).stderr
    assert not ours("PENDING", "RUNNING") and not list(Path().glob("*.toml"))


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--cluster", "local"], 2, "is not a Slurm cluster"),
        (["--cluster", "ascend"], 1, "add --ssh ascend.osc.edu"),
        (["--cluster", "ascend", "--out", "taken.toml"], 2, "exists already"),
        (["--cluster", "ascend", "--out", "taken.toml/new.toml"], 2, "cannot write"),
        (["--cluster", "ascend", "--partition", "quads"], 2, "did you mean quad?"),
    ],
)
def test_bad_input_is_refused_before_anything_is_done(cli, words, status, said):
    Path("taken.toml").write_text("mine")
    result = cli("doctor", *words)
    assert result.returncode == status and said in result.stderr
    assert os.listdir() == ["taken.toml"] and Path("taken.toml").read_text() == "mine"
