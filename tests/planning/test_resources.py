"""Resources as sbatch spells them."""

from pathlib import Path

import pytest
from support.projects import plan_of, write

import hpcflow

OSC = ["--cluster", "pitzer-rhel9", "--account", "PAS1234"]


@pytest.fixture
def asked(cli):
    def render(*words):
        write({"train.py": ""})
        result = cli("render", "train.py", *words)
        assert result.returncode == 0, result.stderr
        assert cli("lint", Path(result.stdout.strip(), "job.txt")).returncode == 0
        return plan_of(result.stdout.strip())["directives"] | {"said": result.stderr}

    return render


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--gpus-per-node 0", {"cpus-per-task": "4"}),
        ("--gpus-per-node 0 --nodes 2", {"cpus-per-task": "40"}),
        ("--gpus-per-node 0 -c 44", {"cpus-per-task": "44"}),
        ("--cpus-per-task 6", {"cpus-per-task": "6", "gpus-per-node": "1"}),
        ("--gpus-per-node v100-32g:1", {"gpus-per-node": "v100-32g:1", "cpus-per-task": "24"}),
        ("--sbatch gres=gpu:v100:1,pfsdir", {"gpus-per-node": "v100:1", "gres": "pfsdir"}),
        ("--sbatch gres=gpu:1", {"gpus-per-node": "1", "gres": None}),
        ("--partition gpu-exp,gpu", {"partition": "gpu-exp,gpu", "cpus-per-task": "20"}),
        ("--partition cpu,gpu --gpus-per-node 1", {"partition": "gpu"}),
    ],
)
def test_what_is_asked_of_slurm(asked, words, expected):
    directives = asked(*OSC, *words.split())
    assert {name: directives.get(name) for name in expected} == expected


def test_what_is_decided_for_the_user_is_said(asked):
    assert "--cpus-per-task or --mem" in asked(*OSC, "--gpus-per-node", "0")["said"]
    assert "partition cpu cannot take" in asked(*OSC, "-p", "cpu,gpu", "--gpus-per-node", "1")["said"]
    assert "use --mem 64G" in asked(*OSC, "--mem", "64")["said"]


def test_memory_by_the_cpu_takes_the_place_of_the_sites(asked):
    directives = asked("--cluster", "narval", "-A", "def-x", "--sbatch", "mem-per-cpu=4G", "--gpus-per-node", "a100:1")
    assert (directives.get("mem"), directives["mem-per-cpu"], directives["gres"]) == (None, "4G", "gpu:a100:1")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--gpus-per-node h100:1", "no GPUs of the type h100"),
        ("--gpus-per-node two", "such as a100:2"),
        ("--gpus-per-node 2 --sbatch gres=gpu:1", "different GPUs"),
        ("--cpus-per-task 30 --workers-per-node 2", "use --cpus-per-task 24"),
        ("--partition gpu,gpuexp", "did you mean gpu-exp?"),
        ("--mem 4G --sbatch mem-per-cpu=1G", "leave out one"),
    ],
)
def test_what_cannot_be_had_is_refused(cli, words, said):
    result = cli("render", "mnist", *OSC, *words.split())
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr


def test_a_switch_may_stand_before_a_workload_and_its_options(cli):
    assert plan_of(cli("render", "--force", "mnist", "--epochs", "2").stdout.strip())["arguments"] == ["--epochs", "2"]


def test_a_site_file_is_told_all_that_it_lacks_at_once_and_needs_no_mpi_for_plain_code(cli):
    write({"site.toml": 'title = "Ours"', "train.py": "", "hvd.py": "import horovod"})
    said = cli("render", "train.py", "--cluster", "site.toml").stderr
    write({"site.toml": "\n".join(said.splitlines()[2:])})  # What the fix shows.
    assert plan_of(hpcflow.render("train.py", cluster="site.toml"))["engine"] == "none"
    assert plan_of(hpcflow.render("mnist", cluster="site.toml"))["engine"] == "tf"
    assert "has none" in cli("render", "hvd.py", "--cluster", "site.toml").stderr


def test_a_dry_run_shows_the_script_and_the_cost_and_writes_nothing(cli):
    found = hpcflow.run("mnist", cluster="pitzer-rhel9", nodes=2, time="2h", max_requeues=1, dry_run=True)
    cost = 2 * 2 * (40 * 0.003 + 2 * 0.09)
    assert (found.cost, found.greatest_cost, found.expected_start) == (
        pytest.approx(cost),
        pytest.approx(2 * cost),
        None,
    )
    assert list(Path().iterdir()) == []
    hpcflow.render("mnist", cluster="pitzer-rhel9", nodes=2, time="2h", max_requeues=1, out="run")
    assert found.script == Path("run/job.txt").read_text()
    assert cli("run", "run", "--dry-run").stdout == f"{found}\n"


def test_slurm_gives_a_dry_run_its_start(owens, login):
    for shell, more in (owens, []), (login.laptop, ["--ssh", "login"]):
        assert (
            "by Slurm's estimate" in shell("hpcflow", "run", "mnist", "--cluster", "owens", "--dry-run", *more).stdout
        )
    assert (owens("squeue", "--noheader").stdout, list(Path().iterdir())) == ("", [])
