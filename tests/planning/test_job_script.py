"""Rendered scripts, as ShellCheck, bash and the real sbatch take them."""

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import SLURM_SITES, Shell, eventually, shellcheck, start_sandbox

import hpcflow
from hpcflow.bash import quoting
from hpcflow.shipped import JOBSCRIPTS
from hpcflow.sites.loader import load_site

PIECES = [
    *" \t\n\r'\"\\%#;&|*~!-é\u201c\u2019",
    "%j",
    "$(touch pwned)",
    "`touch pwned`",
    "$HOME",
    "\n#SBATCH -N1",
    "a",
    "hetjob",
]
NASTY = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def assert_shellcheck_passes(*runs):
    scripts = (run.path / name for run in runs for name in ("job.txt", "bookkeeping.sh", "setup.sh"))
    shellcheck(*{script.read_bytes(): script for script in scripts}.values())  # Many are the same.


def every_job(cluster):
    site = load_site(cluster)
    choices = [{"tensorflow": version, "account": "PAS1234"} for version in site.stacks]
    if site.scheduler == "slurm":
        choices += [
            {"nodes": 2},
            {"nodes": 2, "gpus_per_node": 0, "workers_per_node": 4, "time": "2d"},
            {"gpus_per_node": 1},
        ]
        choices += [{"partition": name, "nodes": p.min_nodes} for name, p in site.partitions.items()]
    Path("requirements.txt").write_text("tqdm>=4")
    Path("train.py").touch()
    own = {"env": ["HOME", "A=$b 'c'"], "requirements": "requirements.txt", "mem": "1G", "sbatch": ["comment=a b"]}
    choices += [{"max_requeues": 0}]
    if cluster != "gaudi":  # Its jobs run in an image, which is their whole environment, and on Horovod.
        choices += [{"engine": "tf"}, own, {"venv": "~/my env"}, own | {"conda": "mine"}]
    runs = [hpcflow.render("mnist", cluster=cluster, **options) for options in choices]
    return [*runs, hpcflow.render("train.py", cluster=cluster)]


@pytest.mark.parametrize("cluster", ["local", *SLURM_SITES])
def test_every_script_passes_shellcheck_and_lint(cluster):
    runs = every_job(cluster)
    assert_shellcheck_passes(*runs[:1], *runs[-8:])  # The others differ only in their directives.
    for script in (run.path / name for run in runs for name in ("job.txt", "bookkeeping.sh", "setup.sh")):
        assert hpcflow.lint(script) == hpcflow.lint(script, cluster=cluster) == [], script.read_text()


@pytest.mark.parametrize(
    ("cluster", "options", "wanted"),
    [
        ("perlmutter", {"nodes": 2}, "--qos=regular --constraint=gpu --gpus-per-node=4 --cpus-per-task=32"),
        ("perlmutter", {"gpus_per_node": 1}, "--qos=shared --gpus-per-node=1 --cpus-per-task=32"),
        ("bridges2", {"nodes": 2}, "--partition=GPU --gpus-per-node=v100-32:8 --ntasks-per-node=8"),
        ("bridges2", {"gpus_per_node": 2}, "--partition=GPU-shared --gpus-per-node=v100-32:2 --cpus-per-task=5"),
        ("narval", {"gpus_per_node": 1}, "--gres=gpu:1 --cpus-per-task=12 --mem=126976M"),
        ("cardinal", {"nodes": 2}, "--gpus-per-node=4 --cpus-per-task=24"),
    ],
)
def test_each_site_asks_for_gpus_in_its_own_way(cluster, options, wanted):
    text = (hpcflow.render("mnist", cluster=cluster, **options).path / "job.txt").read_text()
    asked = set(re.findall(r"(?m)^#SBATCH (\S+)", text))
    assert asked >= set(wanted.split())
    assert ("--partition" in text) == ("--partition" in wanted)


def test_part_of_a_whole_node_is_refused_with_the_way_out():
    with pytest.raises(hpcflow.HpcflowError, match="--gpus-per-node 8"):
        hpcflow.render("mnist", cluster="bridges2", nodes=2, gpus_per_node=6)


@pytest.mark.parametrize("cluster", SLURM_SITES)
def test_every_job_passes_sbatch(cluster):
    with contextlib.contextmanager(start_sandbox)(cluster, trains=False) as shell:
        for run in every_job(cluster):
            assert "to start at" in shell("sbatch", "--test-only", "job.txt", cwd=run.path).stderr


@given(st.lists(NASTY | st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=4))
def test_bash_reads_back_any_word(texts):
    line = quoting.words(texts)
    assert line.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"]).decode().split("\0")[:-1] == texts


@pytest.fixture(scope="module")
def echoing_python(tmp_path_factory):
    """An environment whose Python only writes down its arguments."""
    python = tmp_path_factory.mktemp("environment") / "bin" / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/bash\nprintf "%s\\0" "$@" > "arguments-of-$2"\n')
    python.chmod(0o755)
    return python.parent.parent


@settings(max_examples=40)
@given(name=NASTY, folder=NASTY, argument=NASTY)
@example(name='it\'s "50%" \\ #1 $(touch pwned)', folder="a b'\"$(touch pwned)", argument="x\r\n#SBATCH -N1 %j")
def test_names_paths_and_arguments_arrive_as_text_or_are_refused(owens, echoing_python, name, folder, argument):
    base = Path(tempfile.mkdtemp(dir=".")).absolute()
    arguments = ["--data", f"/data/{argument}x"]
    try:
        run = hpcflow.render("mnist", arguments, cluster="owens", job_name=name, out=base / folder)
    except hpcflow.HpcflowError:
        assert re.search(r"[\t\n\r]", name + folder) or re.search(r"[%\\]", folder) or not name.strip()
        assert os.listdir(base) == []
        return
    assert_shellcheck_passes(run)
    # The modules would bring the real Python, so this job names its own after them.
    for script in (run.path / "job.txt", run.path / "setup.sh"):
        chosen = f"\nHPCFLOW_ENVIRONMENT={echoing_python}\nenvironment="
        script.write_text(script.read_text().replace("\nenvironment=", chosen))
    job_id = owens("sbatch", "--parsable", "job.txt", cwd=run.path).stdout.strip()
    assert owens("squeue", "-h", "--states=all", "-j", job_id, "-o", "%j").stdout == f"{name}\n"
    eventually(lambda: (run.path / "attempt_1" / "exit_code").exists())
    for module in ("supervisor", "workloads.mnist.staging"):
        received = (run.path / f"arguments-of-hpcflow.worker.{module}").read_bytes().decode().split("\0")
        assert received[-3:-1] == arguments
    assert not list(Path().rglob("pwned"))


def test_a_cluster_job_does_not_run_on_a_login_node():
    run = hpcflow.render("mnist", cluster="owens")
    assert "sbatch job.txt" in Shell(dict(os.environ))("bash", "job.txt", cwd=run.path, status=1).stderr
    assert not list(run.path.glob("attempt*"))


def commands_of(script):
    return [line for line in script.read_text().splitlines() if line and not line.startswith("#")]


@pytest.mark.parametrize("cluster", ["local", *SLURM_SITES])
def test_job_txt_has_at_most_15_lines_of_commands_and_one_launches(cli, cluster):
    scripts = [run.path / "job.txt" for run in every_job(cluster)]
    own = [] if cluster == "gaudi" else ["--conda", "mine", "--requirements", "requirements.txt"]
    words = ["--cluster", cluster, "--env", "A=1", "--env", "HOME", "--module", "git", "--resumable", *own]
    cli(
        "sweep", "train.py", *words, "--grid", "lr=1,2", "--out", "sweep"
    )  # The longest. It is written, and not started.
    for commands in map(commands_of, [*scripts, Path("sweep/point_1/job.txt")]):
        assert len(commands) <= 15
        assert [line for line in commands if "hpcflow.worker.supervisor" in line] == commands[-2:-1]


@pytest.mark.parametrize("cluster", [name for name in SLURM_SITES if name != "bridges2"])
def test_only_the_directives_depend_on_the_number_of_nodes(cluster):
    Path("train.py").write_text("import horovod")
    two, three = (hpcflow.render("train.py", cluster=cluster, nodes=nodes).path for nodes in (2, 3))
    for name in "job.txt", "bookkeeping.sh", "setup.sh":
        assert (two / name).read_text().replace("#SBATCH --nodes=2", "#SBATCH --nodes=3") == (three / name).read_text()


def test_a_site_that_counts_gpus_over_the_whole_job_says_so_in_job_txt():
    Path("site.toml").write_text('extends = "ascend"\ngpu_request = { gpus = "{total}" }')
    script = hpcflow.render("mnist", cluster="site.toml", nodes=2).path / "job.txt"
    assert "change it whenever you change --nodes" in script.read_text()


SIZE = """
import os, sys
from mpi4py import MPI
print(f"size={MPI.COMM_WORLD.size} cores={os.environ['HPCFLOW_CORES']} words={len(sys.argv) - 1}")
"""


@pytest.mark.parametrize(
    ("launcher", "edit", "options", "nodes", "workers"),
    [
        ("srun", None, ["--nodes", "2"], 2, 2),
        pytest.param("srun", ("--nodes=1", "--nodes=2"), [], 2, 2, marks=pytest.mark.full),
        ("mpiexec", None, ["--nodes", "2", "--ntasks-per-node", "2", "--cpus-per-task", "3"], 2, 4),
        pytest.param("srun", None, ["--ntasks-per-node", "2", "--cpus-per-task", "3"], 1, 2, marks=pytest.mark.full),
    ],
)
def test_another_size_in_job_txt_or_for_sbatch_is_the_jobs(owens, launcher, edit, options, nodes, workers):
    Path("train.py").write_text(SIZE)
    Path("site.toml").write_text(f'extends = "owens"\nmpi.launcher = "{launcher}"')
    owens("hpcflow", "render", "train.py", "--cluster", "site.toml", "--gpus-per-node", "0", "--out", "run")
    if edit:
        Path("run/job.txt").write_text(Path("run/job.txt").read_text().replace(*edit))
    owens("sbatch", "--wait", *options, "job.txt", cwd="run")
    rows = owens.summary("run")
    cores = 3 if "--cpus-per-task" in options else 4
    assert [(row["state"], row["size"], row["cores"]) for row in rows] == [("completed", workers, cores)] * workers
    assert len({row["host"] for row in rows}) == nodes
    assert f"nodes: {nodes}; on each, workers: {workers // nodes}" in hpcflow.report("run").read_text()


def test_locally_the_size_is_one_number_and_a_launcher_takes_no_argument_for_its_own(laptop):
    Path("train.py").write_text(SIZE)
    script = hpcflow.render("train.py", [":", "", "-n", "5"], out="run").path / "job.txt"
    script.write_text(script.read_text().replace("HPCFLOW_WORKERS=1", "HPCFLOW_WORKERS=3"))
    laptop("bash", script)
    assert [(row["size"], row["words"]) for row in laptop.summary("run")] == [(3, 4)] * 3


def test_a_job_txt_without_its_folder_says_so(owens):
    Path("job.txt").write_text((hpcflow.render("mnist", cluster="owens").path / "job.txt").read_text())
    owens("sbatch", "--wait", "job.txt", status=1)
    assert "go to the run folder, and submit" in next(Path().glob("slurm-*.out")).read_text()


def test_no_template_holds_a_branch():
    tags = [tag for path in JOBSCRIPTS.rglob("*.j2") for tag in re.findall(r"\{[{%].*?[%}]\}", path.read_text())]
    assert len(tags) > 40
    assert [tag for tag in tags if re.search(r"\b(if|set|macro|plan)\b", tag)] == []
