"""Which engine a project gets, by what its start reaches."""

from pathlib import Path

import pytest
from support.projects import PYPROJECT, notebook, plan_of, write

import hpcflow

HOROVOD = "import horovod.tensorflow as hvd"
OSC = {"cluster": "pitzer-rhel9", "account": "PAS1234"}


@pytest.mark.parametrize(
    ("start", "files", "engine"),
    [
        ("a.py", {"a.py": "import tensorflow, numpy, json", "b.py": HOROVOD}, "none"),
        ("a.py", {"a.py": "import utils", "utils.py": "", "other/utils.py": HOROVOD}, "none"),
        ("a.py", {"a.py": "'''\nimport this text\n'''\n# import horovod"}, "none"),
        ("a.py", {"a.py": "import torch.distributed as d\nd.init_process_group()"}, "none"),
        ("a.py", {"a.py": "import os, horovod.keras"}, "horovod"),
        ("a.py", {"a.py": "from p import (\n  b,\n)", "p/b.py": "from . import c", "p/c.py": HOROVOD}, "horovod"),
        ("a.py", {"a.py": "import p", "src/p/__init__.py": "def f():\n  from mpi4py import MPI"}, "horovod"),
        ("a.py", {"a.py": "import sys\nsys.path.append('lib')\nimport b", "lib/b.py": HOROVOD}, "horovod"),
        ("a.py", {"a.py": "import importlib\nimportlib.import_module('horovod.keras')"}, "horovod"),
        ("a.py", {"a.py": "import importlib\nimportlib.import_module(name)", "b.py": HOROVOD}, "horovod"),
        ("a.py", {"a.py": "import os\nos.environ['OMPI_COMM_WORLD_RANK']"}, "horovod"),
        ("a.py", {"a.py": "import tensorpack"}, "horovod"),
        ("a.py", {"a.py": "import our_groups_library"}, "horovod"),
        ("a.py", {"a.py": "print 'old'\nimport horovod"}, "horovod"),
        ("-m p", {"p/__main__.py": "from .b import c", "p/b.py": HOROVOD}, "horovod"),
        ("run.sh", {"run.sh": "python a.py\n# python b.py", "a.py": "", "b.py": HOROVOD}, "none"),
        ("run.sh", {"run.sh": "bash x/y.sh", "x/y.sh": "python -u -m p.b", "p/b.py": HOROVOD}, "horovod"),
        ("run.sh", {"run.sh": 'python "$SCRIPT"', "b.py": HOROVOD}, "horovod"),
        ("--exec lab-train", {"pyproject.toml": PYPROJECT, "src/lab/train.py": HOROVOD}, "horovod"),
        ("a.ipynb", {"a.ipynb": notebook("%matplotlib inline\n!ls\nimport b"), "b.py": HOROVOD}, "horovod"),
        ("a.ipynb", {"a.ipynb": notebook("s = tf.distribute.MultiWorkerMirroredStrategy()")}, "tf"),
    ],
)
def test_the_engine_follows_from_what_is_reached(start, files, engine):
    write(files)
    assert plan_of(hpcflow.render(start, **OSC))["engine"] == engine


def test_horovod_that_a_library_only_offers_is_installed_but_stops_nothing():
    write({"setup.py": "", "examples/a.py": "import lib", "lib/__init__.py": f"if wanted:\n  {HOROVOD}"})
    plan = plan_of(hpcflow.render("examples/a.py", **OSC))
    assert (plan["engine"], plan["workers_per_node"]) == ("horovod", 1)
    assert plan_of(hpcflow.render("examples/a.py", tensorflow="2.18"))["engine"] == "tf"
    assert plan_of(hpcflow.render("examples/a.py", engine="none"))["engine"] == "none"


def test_a_plain_script_gets_no_mpi_and_no_compiler_and_the_same_tensorflow():
    write({"a.py": "import tensorflow, nibabel", "requirements.txt": "nibabel"})
    run = hpcflow.render("a.py", requirements="requirements.txt", **OSC)
    text = (run.path / "job.txt").read_text() + (run.path / "setup.sh").read_text()
    assert not any(word in text for word in ("mvapich", "gcc/", "pmi2", "compiling", "horovod=="))
    assert plan_of(run)["recipe"]["tensorflow"] == plan_of(hpcflow.render("mnist", **OSC))["recipe"]["tensorflow"]


def test_requirements_that_name_or_import_mpi_keep_it():
    write({"a.py": "import ours", "named.txt": "mpi4py", "local.txt": "./ours"})
    write({"ours/setup.py": "", "ours/x/y.py": "from mpi4py import MPI"})
    for name in "named.txt", "local.txt":
        assert plan_of(hpcflow.render("a.py", requirements=name))["engine"] == "horovod"


@pytest.mark.parametrize("code", ["tf.distribute.MirroredStrategy()", "import os\nos.system('torchrun x.py')"])
def test_code_that_drives_all_gpus_gets_one_worker(code):
    write({"a.py": code})
    plan = plan_of(hpcflow.render("a.py", gpus_per_node=2, **OSC))
    assert (plan["workers_per_node"], plan["gpus_per_node"]) == (1, 2)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-m", "p.missing"], "has no p/missing.py"),
        (["-m", "p"], "has no p/__main__.py"),
        (["-m", "elsewhere"], "there is no module elsewhere"),
        (["-m"], "needs a name"),
        (["a.py", "-m", "p"], "second thing"),
        (["--exec", "python a.py"], "--exec python -- a.py"),
        (["--exec", "./a.py"], "chmod +x"),
        (["p"], "use -m p"),
        (["p.__init__"], "use -m p.__init__"),
        (["a.py", "--lr", "1"], "put it after --"),
        (["Makefile"], "--exec ./Makefile"),
        (["dos.sh"], "dos2unix"),
        (["cut.ipynb"], "line 1"),
        (["r.ipynb"], "not Python"),
        (["a.ipynb", "--", "--lr", "1"], "tag `parameters`"),
        (["b.ipynb", "--", "--lrr", "1"], "did you mean lr?"),
        (["a.py", "--project", "p"], "not inside the project"),
        (["mnist", "--engine", "none", "--workers-per-node", "2"], "only one worker"),
    ],
)
def test_what_could_not_start_is_refused_before_the_queue(cli, words, said):
    write({"a.py": "", "p/__init__.py": "", "Makefile": "", "dos.sh": "ls\r\n", "cut.ipynb": notebook("x")[:30]})
    write({"a.ipynb": notebook("x"), "b.ipynb": notebook("x", parameters="lr = 1")})
    write({"r.ipynb": notebook("x").replace('"metadata": {}', '"metadata": {"kernelspec": {"language": "R"}}')})
    result = cli("render", *words)
    assert (result.returncode, said in result.stderr, Path("hpcflow-runs").exists()) == (2, True, False), result.stderr


def test_a_batch_script_given_as_a_shell_script_is_warned_of(cli):
    write({"job.sh": "#!/bin/bash\n#SBATCH -N 2\nconda activate x\nsrun python a.py\n"})
    said = cli("render", "job.sh").stderr
    assert all(part in said for part in ("#SBATCH lines", "calls srun", "conda activate"))


def test_a_package_that_nothing_would_install_is_warned_of(cli):
    write({"a.py": "import hydra, numpy\ntry:\n  import wandb\nexcept ImportError: pass", "requirements.txt": ""})
    said = cli("render", "a.py").stderr
    assert "imports hydra, which" in said
    assert "--requirements requirements.txt" in said
