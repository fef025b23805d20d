import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_without_slurm_the_folder_is_written_and_nothing_is_submitted(cli):
    result = cli("run", "mnist", "--cluster", "owens")
    (folder,) = Path("hpcflow-runs").iterdir()
    assert result.returncode == 1
    for words in ("nothing was submitted", str(folder), "sbatch job.txt", "hpcflow sandbox --cluster owens"):
        assert words in result.stderr
    assert sorted(os.listdir(folder)) == ["bookkeeping.sh", "job.txt", "plan.json", "runtime", "setup.sh"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run mnist --cluster owens --gpus-per-node 2", "1 GPU per node"),
        ("run mnist --cluster owns", "did you mean owens?"),
        ("run minst", "did you mean mnist?"),
        ("run mnist --nodes 0", "nodes"),
        ("run mnist --nodes two", "--nodes"),
        ("run mnist --time soon", "not a time limit"),
        ("run mnist --epoks 3", "--epoks"),
        ("run mnist -- --epochs 0", "--epochs"),
        ("run mnist -- --model resnet", "invalid choice"),
        ("run mnist -- --data nowhere", "nowhere does not exist"),
        ("render mnist --cluster owens --out 50%j", "%"),
        ("summary", "there is no run"),
        ("summary 4242", "neither a run folder nor"),
        ("sandbox --cluster local", "no Slurm"),
        ("sites show nowhere.toml", "cannot read"),
        ("rnu", "run"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, words, said):
    result = cli(*words.split())
    assert (result.returncode, result.stdout, os.listdir()) == (2, "", [])
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n  fix: ") == 1
    assert said in result.stderr


def test_data_that_is_only_on_the_cluster_warns_and_relative_paths_are_anchored(cli, tmp_path):
    result = cli("render", "mnist", "--cluster", "owens", "--out", "run", "--", "--data=mnist")
    assert result.returncode == 0
    assert "warning: --data" in result.stderr
    assert json.loads(Path("run/plan.json").read_text())["arguments"] == ["--data", str(tmp_path / "mnist")]


def test_an_existing_folder_takes_no_new_options(cli):
    cli("render", "mnist", "--cluster", "owens", "--out", "run")
    assert "cannot give --nodes" in cli("run", "run", "--nodes", "2").stderr


def test_sites_are_listed_and_shown(cli):
    assert {line.split()[0] for line in cli("sites", "list").stdout.splitlines()} >= {"local", "owens", "narval"}
    assert "python/3.6-conda5.2" in cli("sites", "show", "owens").stdout


def test_rendering_loads_neither_tensorflow_nor_pandas_nor_submitit():
    code = (
        "import sys, hpcflow; hpcflow.render('mnist'); print({'tensorflow', 'pandas', 'submitit'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_ascii_locale_is_no_obstacle():
    Path("site.toml").write_text('extends = "owens"\ntitle = "Zo\\u00eb"')
    variables = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "hpcflow", "sites", "show", "site.toml"]
    assert subprocess.check_output(command, env=variables).startswith(b"Zo\\xeb")


def test_a_workstations_gpus_are_found_without_a_site_file(cli, nvidia_smi, monkeypatch):
    nvidia_smi(gpus=[("NVIDIA GeForce RTX 3090", "8.6")] * 2, driver="535.104.05")
    assert "will use this machine's NVIDIA GeForce RTX 3090" in cli("render", "mnist", "--out", "run").stderr
    assert "tensorflow[and-cuda]" in Path("run/setup.sh").read_text()
    assert "HPCFLOW_WORKERS=2 HPCFLOW_NODE_GPUS=2" in Path("run/job.txt").read_text()
    assert "HPCFLOW_ALLOW_CPU=1" in Path("run/job.txt").read_text()  # Nobody asked for them.
    cli("render", "mnist", "--gpus-per-node", "1", "--out", "asked")
    assert "HPCFLOW_ALLOW_CPU" not in Path("asked/job.txt").read_text()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert "has 1 GPU" in cli("render", "mnist", "--gpus-per-node", "2").stderr
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES hides them" in cli("render", "mnist", "--gpus-per-node", "1").stderr


def test_one_that_cannot_run_the_job_is_not_left_idle_in_silence(cli, nvidia_smi):
    nvidia_smi(gpus=[("Tesla K40m", "3.5")], driver="470.82.01")
    result = cli("render", "mnist")
    assert (result.returncode, "this run will use the CPU" in result.stderr) == (0, True)
    assert cli("render", "mnist", "--gpus-per-node", "1").returncode == 1


def test_slurms_programs_without_a_cluster_count_as_no_slurm(tmp_path):
    """As on a laptop that has installed them for the sandbox. The words are those of Slurm 22.05."""
    for name in ("sbatch", "srun", "squeue", "scontrol"):
        Path(name).write_text(
            f"#!/bin/sh\necho '{name}: fatal: Could not establish a configuration source' >&2; exit 1"
        )
        Path(name).chmod(0o755)
    if os.path.exists("/etc/slurm/slurm.conf"):
        pytest.skip("needs a machine that is no part of a cluster")
    command = [sys.executable, "-m", "hpcflow", "run", "mnist", "--cluster", "owens"]
    result = subprocess.run(command, env=os.environ | {"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 1
    assert "nothing was submitted" in result.stderr
    assert "hpcflow sandbox --cluster owens" in result.stderr
