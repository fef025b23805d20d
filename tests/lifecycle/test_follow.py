"""Following runs when Slurm is slow to start them, has forgotten them, or is down."""

import contextlib
import json
import shutil
from pathlib import Path

import psutil
import pytest
from support import eventually, finish, start_sandbox

WAITER = "import os, time\nprint('early')\nwhile not os.path.exists('go'): time.sleep(0.1)\nprint('late')"
RUN = ["hpcflow", "run", "train.py", "--gpus-per-node", "0", "--via", "sbatch"]


def test_a_waiting_job_says_why_and_when(owens):
    Path("train.py").touch()
    owens(*RUN, "--sbatch", "begin=now+1hour")
    status = eventually(lambda: (s := json.loads(owens("hpcflow", "status", "--json").stdout))["expected_start"] and s)
    assert "not allowed to start yet" in status["reason"]
    owens("hpcflow", "cancel", status["job_id"])
    assert "cancelled" in owens("hpcflow", "status", status=1).stdout


def test_many_runs_cost_one_question(owens, tmp_path):
    Path("train.py").touch()
    for _ in range(3):
        owens(*RUN, "--sbatch", "hold")
    Path("squeue").write_text(f'#!/bin/bash\necho >> {tmp_path}/asked\nexec {shutil.which("squeue")} "$@"')
    Path("squeue").chmod(0o755)
    listed = owens.changed(PATH=f"{tmp_path}:{owens.variables['PATH']}")("hpcflow", "runs").stdout
    assert (listed.count("pending"), Path("asked").read_text()) == (3, "\n")
    owens("scancel", "--state=PENDING")


@pytest.mark.full
def test_runs_are_followed_after_slurm_has_forgotten_them_and_while_it_is_down():
    Path("train.py").write_text(WAITER)
    Path("bad.py").write_text("raise ValueError('no')")
    with contextlib.contextmanager(start_sandbox)("owens") as shell:
        with open(shell.variables["SLURM_CONF"], "a") as config:
            config.write("MinJobAge=2\nMessageTimeout=2\n")
        shell("scontrol", "reconfigure")
        shell("hpcflow", "run", "bad.py", "--gpus-per-node", "0", "--out", "bad", "--wait", status=1)
        shell(*RUN, "--out", "run")
        eventually(lambda: "early" in shell("hpcflow", "logs", "run").stdout)
        eventually(lambda: "bad" not in shell("squeue", "--states=all", "--format=%j").stdout)
        assert "ValueError: no" in shell("hpcflow", "status", "bad", status=1).stdout

        psutil.Process(int(Path(shell.variables["SLURM_CONF"]).with_name("slurmctld.pid").read_text())).kill()
        status = shell("hpcflow", "status", "run").stdout
        assert "run: running" in status
        assert "did not answer" in status
        shell("hpcflow", "cancel", "run", status=3)
        follower = shell.start("hpcflow", "logs", "run", "-f")
        Path("go").touch()
        assert finish(follower, seconds=120).stdout == "early\nlate\n"
        assert "completed" in shell("hpcflow", "status", "run").stdout


def test_the_last_lines_of_a_flood_of_output_are_shown(laptop):
    Path("train.py").write_text('print(("." * 999 + "\\n") * 12000, end=""); print("the end", end="")')
    shown = laptop("hpcflow", "run", "train.py").stderr
    assert "the end" in shown
    assert shown.count("." * 999) == 12000 or "of output are not shown here" in shown
