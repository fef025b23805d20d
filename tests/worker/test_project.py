"""Paths and files, as a project's code finds them in the job."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import eventually
from support.projects import write

import hpcflow

READS = """
import pathlib, subprocess, sys
sys.path.append("lib")
import helper
child = subprocess.check_output([sys.executable, "-c", "print(open('exp.yaml').read(), end='')"], text=True)
print(open("exp.yaml").read(), pathlib.Path("exp.yaml").resolve().read_text(), child, helper.VALUE)
"""


@pytest.mark.parametrize("start", ["train.py", "run.sh"])
def test_files_that_are_edited_while_the_job_waits_are_read_as_submitted(laptop, start):
    write({"train.py": READS, "exp.yaml": "old", "lib/helper.py": "VALUE = 'old'", "run.sh": "python train.py"})
    run = hpcflow.render(start, out="run")
    write({"train.py": "1 / 0", "exp.yaml": "new", "lib/helper.py": "VALUE = 'new'", "run.sh": "false"})
    assert "exp.yaml" in laptop("hpcflow", "run", "run").stdout
    assert run.logs() == "old old old old\n"
    assert "changed while the job waited" in laptop.why("run")["message"]


@pytest.mark.full
def test_so_are_they_through_tensorflows_own_reader(laptop):
    write({"train.py": "import tensorflow as tf\nprint(tf.io.gfile.GFile('a.config').read())", "a.config": "old"})
    hpcflow.render("train.py", out="run")
    write({"a.config": "new"})
    assert hpcflow.run("run").logs() == "old\n"


def test_the_run_says_so_where_a_changed_file_had_not_been_copied(laptop):
    write({"train.py": "print(open('labels.csv').read())", "labels.csv": "old", "same.csv": ""})
    run = hpcflow.render("train.py", out="run")
    write({"labels.csv": "new"})
    assert "(labels.csv changed while the job waited, and had not been" in laptop("hpcflow", "run", "run").stdout
    assert run.logs() == "new\n"


def test_what_a_job_writes_is_no_edit(laptop):
    code = "n = int(open('state.json').read()); open('state.json', 'w').write(str(n + 1))\n"
    write({"train.py": code + "print(open('state.json').read()); assert n", "state.json": "0"})
    hpcflow.render("train.py", out="run")
    write({"state.json": "5"})
    run = hpcflow.run("run")
    assert (run.state, run.logs()) == ("failed", "1\n")
    assert run.resume().wait().logs() == "2\n"
    assert "may be its output" in run.summary("run").loc[0, "note"]


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_paths_above_the_folder_and_beside_the_script_lead_to_the_data(laptop, monkeypatch, command):
    code = """
import os
here = os.path.dirname(__file__)
print(open("../data/a").read(), open("../../shared/b").read(), open(f"{here}/../data/a").read())
open(f"{here}/model.h5", "w").write("new"); open("out.txt", "w"); open("../up.txt", "w")
"""
    write(
        {"p/setup.py": "", "p/tools/train.py": code, "p/data/a": "1", "shared/b": "2", "p/tools/model.h5": "precious"}
    )
    monkeypatch.chdir("p/tools")
    laptop("hpcflow", command, "train.py", *(["--grid", "n=1"] if command == "sweep" else []), "--out", "r")
    run, work = (Path("r/point_0"), Path("r/point_0/work")) if command == "sweep" else (Path("r"), Path())
    assert hpcflow.open_run(run).logs() == "1 2 1\n"
    assert ((work / "out.txt").exists(), (work / "../up.txt").exists(), work.is_symlink()) == (True, True, False)
    assert Path("model.h5").read_text() == "precious"


def test_a_folder_that_is_moved_away_reads_its_copy_and_keeps_only_what_it_wrote(laptop, tmp_path, monkeypatch):
    write(
        {
            "p/train.py": "open('out/x.txt', 'w').write(open('conf/a.yaml').read())",
            "p/conf/a.yaml": "1",
            "p/out/.keep": "",
        }
    )
    monkeypatch.chdir("p")
    shutil.move(hpcflow.render("train.py").path, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    before = set(os.listdir("moved"))
    laptop("bash", "job.txt", cwd="moved")
    assert (Path("moved/out/x.txt").read_text(), set(os.listdir("moved")) - before) == ("1", {"out", "attempt_1"})


def test_env_reaches_the_nodes_disk_and_pythons_path(laptop, tmp_path):
    code = (
        "import os, helper\nprint(*(os.environ[name] for name in ('DATA', 'TEXT', 'LD_LIBRARY_PATH')), helper.__file__)"
    )
    write({"train.py": code, "lib/helper.py": ""})
    options = ["DATA=$TMPDIR/${USER}/d", "TEXT=$b`c`", "PYTHONPATH=lib", "LD_LIBRARY_PATH=/a:$LD_LIBRARY_PATH"]
    shell = laptop.changed(TMPDIR=tmp_path, USER="me", LD_LIBRARY_PATH="/b")
    shell("hpcflow", "run", "train.py", *(word for one in options for word in ("--env", one)), "--out", "run")
    expected = [f"{tmp_path}/me/d", "$b`c`", "/a:/b", f"{tmp_path}/run/code/lib/helper.py"]
    assert hpcflow.open_run("run").logs().split() == expected
    assert json.loads(Path("run/attempt_1/packages.json").read_text())["versions"]["tensorflow-cpu"] == "2.15.1"
    assert "does not set" in shell("hpcflow", "run", "train.py", "--env", "A=$SLURM_TMPDIR", status=1).stderr


def test_why_does_not_send_anybody_to_the_index_for_their_own_package(laptop):
    write({"train.py": "import unet", "lib/unet/__init__.py": ""})
    hpcflow.run("train.py", engine="none", out="run")
    assert laptop.why("run")["fix"] == "unet is part of your project: run again with --env PYTHONPATH=lib"


@pytest.mark.full
def test_a_job_reads_what_the_one_before_it_wrote(owens):
    write(
        {
            "tune.py": "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)\n"
            "open('best.yaml', 'w').write('new')"
        }
    )
    write({"train.py": "print(open('best.yaml').read())", "best.yaml": "old"})
    owens("hpcflow", "run", "tune.py", "--gpus-per-node", "0", "--out", "first")
    owens("hpcflow", "run", "train.py", "--gpus-per-node", "0", "--out", "second", "--after", "first")
    Path("go").touch()
    eventually(Path("second/attempt_1/exit_code").exists)
    assert owens("hpcflow", "logs", "second").stdout == "new\n"
