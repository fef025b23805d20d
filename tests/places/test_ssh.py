"""From a laptop without Slurm, through a real sshd."""

import json
from pathlib import Path

import pytest
from support import eventually

SCRIPT = ["train.py", "--cluster", "owens", "--gpus-per-node", "0", "--via", "sbatch", "--ssh", "login"]


@pytest.fixture
def laptop(login, owens):
    login.cut()
    Path("train.py").write_text("import sys; print('loss=0.5', sys.argv)")
    return login.laptop


def jobs_named(owens, name):
    return owens("squeue", "--noheader", "--states=all", f"--name={name}", "--format=%F").stdout.split()


def test_a_run_is_submitted_followed_and_summarised_over_one_connection(laptop, login):
    logins = login.logins()
    words = ["--cluster", "owens", "--nodes", "2", "--ssh", "login", "--out", "my run", "--wait"]
    result = laptop("hpcflow", "run", "mnist", *words, "--", "--model", "softmax", "--epochs", "2")
    assert "epoch 2/2" in result.stderr
    assert "completed, 2 workers" in result.stdout
    assert login.logins() - logins <= 1
    eventually(lambda: laptop("hpcflow", "status") and json.loads(Path("my run/remote.json").read_text()).get("ended"))
    login.cut()
    assert "epoch 2/2" in laptop("hpcflow", "logs").stdout
    assert [row["epoch"] for row in laptop.summary("my run", "epoch")] == [1, 2]
    assert login.sessions() == 0  # A finished run needs no connection.


@pytest.mark.parametrize("moment", [pytest.param("before", marks=pytest.mark.full), "after"])
@pytest.mark.parametrize(
    "step",
    [1, pytest.param(2, marks=pytest.mark.full), pytest.param(3, marks=pytest.mark.full), 4],
    ids=["copy", "trial", "setup", "submit"],
)
def test_a_cut_connection_and_the_same_command_give_one_job(laptop, login, owens, step, moment):
    words = ["hpcflow", "run", *SCRIPT, "-J", f"cut-{step}-{moment}", *["--out", "run"] * (step % 2)]
    login.cut(step, moment)
    assert "the connection to login failed" in laptop(*words, status=3).stderr
    folder = laptop(*words).stdout.strip()
    assert jobs_named(owens, f"cut-{step}-{moment}") == [
        json.loads(Path(folder, "submission.json").read_text())["job_id"]
    ]
    assert len(list(Path().rglob("plan.json"))) == 1


def test_once_it_is_reported_the_same_command_is_a_new_job(laptop, owens):
    for _ in range(2):
        laptop("hpcflow", "run", *SCRIPT, "-J", "twice")
    assert len(jobs_named(owens, "twice")) == 2


@pytest.mark.full
def test_a_sweep_whose_reply_is_lost_is_one_array(laptop, login, owens):
    words = ["hpcflow", "sweep", *SCRIPT, "-J", "array", "--grid", "lr=1,2", "--out", "sweep", "--wait"]
    login.cut(4, "after")
    laptop(*words, status=3)
    laptop(*words)
    assert len(set(jobs_named(owens, "array"))) == 1
    assert [(row["lr"], row["loss"]) for row in laptop.summary("sweep", "run")] == [(1, 0.5), (2, 0.5)]


@pytest.mark.full
def test_a_run_is_steered_from_the_laptop_and_its_secret_is_kept(laptop, login, owens, tmp_path):
    Path("train.py").write_text("import os, time\nprint(len(os.environ['TOKEN']))\ntime.sleep(600)")
    Path("config/hpcflow").mkdir(parents=True)
    Path("config/hpcflow/config.toml").write_text('ssh.owens = "login:~/elsewhere"')
    shell = laptop.changed(TOKEN="s3cr3t'$x", XDG_CONFIG_HOME=tmp_path / "config")
    shell("hpcflow", "run", *SCRIPT[:-2], "--env", "TOKEN", "-J", "steered", "--out", "run")
    eventually(lambda: shell("hpcflow", "logs").stdout == "9\n")
    login.cut(1)
    assert "what was last fetched" in shell("hpcflow", "status", status=3).stdout
    shell("hpcflow", "cancel")
    eventually(lambda: not owens("squeue", "--noheader", "--name=steered").stdout)
    assert shell.why()["cause"] == "cancelled"
    login.cut(4, "after")
    shell("hpcflow", "resume", "--time", "7", status=3)
    assert "waiting or running" in shell("hpcflow", "resume", "--time", "7", status=2).stderr
    assert owens("squeue", "--noheader", "--name=steered", "--format=%l").stdout == "7:00\n"
    files = [path for top in (tmp_path, login.home / "elsewhere") for path in top.rglob("*") if path.is_file()]
    assert not [path for path in files if b"s3cr3t" in path.read_bytes()]


def test_nothing_connects_to_a_host_that_the_user_did_not_name(laptop, login, tmp_path):
    laptop("hpcflow", "run", *SCRIPT, "--out", "run")
    login.cut()
    stranger = laptop.changed(XDG_STATE_HOME=tmp_path / "state")
    assert "you have never named" in stranger("hpcflow", "status", "run", status=2).stderr
    assert "nothing was submitted" in stranger("hpcflow", "run", *SCRIPT[:-2], status=1).stderr
    assert "is not HOST" in stranger("hpcflow", "run", *SCRIPT[:-2], "--ssh=-oProxyCommand=true", status=2).stderr
    Path("hpcflow.toml").write_text('ssh = "login"')
    assert "not allowed in a project" in stranger("hpcflow", "run", *SCRIPT[:-2], status=2).stderr
    assert login.sessions() == 0


@pytest.mark.full
def test_a_pools_inputs_and_its_frame_come_back(laptop, tmp_path):
    Path("work.py").write_text("def process(text):\n    return len(text)")
    Path("list.txt").write_text("a\nbb")
    laptop("hpcflow", "map", "work.py", "--inputs", "list.txt", *SCRIPT[1:], "--out", "run", "--wait")
    assert json.loads(Path("run/inputs.json").read_text())["inputs"] == ["a", "bb"]
    assert Path("run/items.csv").read_text().splitlines()[2].startswith("bb,2,done")
