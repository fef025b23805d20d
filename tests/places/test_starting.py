"""What can go wrong between the queue and the first step, on real Slurm, Lmod and MPI."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import eventually, record, shared_library

from hpcflow.sandbox import machine

HOROVOD = "import horovod.tensorflow as hvd\nhvd.init()\n"
RANK = 'import os, time\nrank = int(os.environ["SLURM_PROCID"])\n'


def run(shell, source, *options, status=0):
    Path("train.py").write_text(source)
    words = ["train.py", "--nodes", "2", "--workers-per-node", "1", "--out", "run", "--wait", *options]
    return shell("hpcflow", "run", *words, status=status)


@pytest.mark.full
def test_a_start_that_hangs_in_mpi_is_ended_with_its_cause(owens):
    """Rank 1 gets as far as the others, and then nothing answers it."""
    deaf = 'if rank: import socket; ours, theirs = socket.socketpair(); os.environ["PMI_FD"] = str(ours.fileno())\n'
    run(owens.changed(HPCFLOW_START_SECONDS=3), f"{RANK}{deaf}from mpi4py import MPI\n", status=1)
    found = owens.why("run")
    assert found["cause"] == "mpi-launch-failure" and "hpcflow doctor" in found["fix"]
    assert "MPI did not join the ranks in 3 seconds, though all of them were waiting" in "".join(found["evidence"])


@pytest.mark.full
def test_a_rank_may_take_any_time_to_get_there(owens):
    run(owens.changed(HPCFLOW_START_SECONDS=2), f"{RANK}time.sleep(7 * rank)\n{HOROVOD}")
    facts = record("run", 0, "training.json")
    assert (facts["transport"], facts["nccl_built"]) == ("MPI", False)


@pytest.mark.full
def test_a_strategy_does_not_wait_for_ever_for_a_rank_that_has_left(owens):
    source = f"{RANK}if not rank:\n    import tensorflow as tf\n    tf.distribute.MultiWorkerMirroredStrategy()\n"
    run(owens.changed(HPCFLOW_START_SECONDS=3), source, status=1)
    assert "TensorFlow did not join the ranks in 3 seconds: worker 1 had ended" in "".join(owens.why("run")["evidence"])


def test_a_launcher_that_starts_no_worker_is_ended(owens, tmp_path):
    Path("bin").mkdir()
    Path("bin/srun").write_text("#!/bin/bash\nsleep 600\nexit 1\n")
    Path("bin/srun").chmod(0o755)
    shell = owens.changed(HPCFLOW_START_SECONDS=1, PATH=f"{tmp_path}/bin:{owens.variables['PATH']}")
    run(shell, HOROVOD, "--via", "sbatch", status=1)
    found = owens.why("run")
    assert found["cause"] == "mpi-launch-failure" and "started no worker in 2 seconds" in "".join(found["evidence"])


def own_module(shell, name, text):
    Path("modules", name).parent.mkdir(parents=True, exist_ok=True)
    Path("modules", f"{name}.lua").write_text(text)
    return shell.changed(MODULEPATH=f"{Path('modules').absolute()}:{shell.variables['MODULEPATH']}")


def test_submitits_task_starts_with_the_launchers_libraries_and_the_worker_with_the_jobs(owens, tmp_path):
    """The launcher's Python needs a library of its own module's, which the job's module swaps out."""
    shared_library("launchers/libpython-of-the-module.so")
    source = (
        f'#include <unistd.h>\nint main(int n, char **words) {{ *words = "{sys.executable}"; execv(*words, words); }}'
    )
    linking = ["-Wl,--no-as-needed", "-Llaunchers", "-lpython-of-the-module"]
    subprocess.run(["cc", "-o", "python", "-x", "c", "-", *linking], input=source, text=True, check=True)
    shell = own_module(owens, "other/1", 'setenv("LD_LIBRARY_PATH", "/the/jobs")').changed(
        LD_LIBRARY_PATH=tmp_path / "launchers"
    )
    Path("train.py").write_text("import os; print(os.environ['LD_LIBRARY_PATH'])")
    submit = f"import hpcflow, sys; sys.executable = '{tmp_path}/python'; "
    shell(sys.executable, "-c", submit + "hpcflow.run('train.py', module=['other/1'], out='run', wait=True)")
    assert Path("run/attempt_1/worker_0/stdout").read_text() == "/the/jobs\n"


def test_what_a_modules_dependency_put_on_pythons_path_stays_there(owens, tmp_path):
    own_module(owens, "numbers/1", f'prepend_path("PYTHONPATH", "{tmp_path}/of-the-module")')
    shell = own_module(owens, "framework/1", 'if not isloaded("numbers/1") then load("numbers/1") end')
    shell("hpcflow", "render", "mnist", "--module", "framework/1", "--out", "run")
    setup = Path("run/setup.sh").read_text().rpartition("\nwas_staged ")[0]
    inside_a_job = f'PYTHONPATH=/the/users\nmodule load framework/1\n{setup}\necho "$PYTHONPATH"'
    assert shell("bash", "-c", inside_a_job).stdout == f"{tmp_path}/of-the-module\n"


@pytest.mark.full
def test_a_modules_own_horovod_and_mpi4py_are_kept(owens, worker_environment, tmp_path):
    Path("site.toml").write_text(
        'extends = "owens"\ndefaults.tensorflow = "2.15.1"\nmpi.modules = []\n'
        'stacks."2.15.1" = { build = "site", python = "3.11", python_module = "tensorflow/2.15.1", cuda = "12.2" }'
    )
    paths = {"PATH": worker_environment / "bin", "LD_LIBRARY_PATH": worker_environment / "lib"}
    shell = own_module(owens, "tensorflow/2.15.1", "".join(f'prepend_path("{k}", "{v}")\n' for k, v in paths.items()))
    words = ["mnist", "--cluster", "site.toml", "--nodes", "2", "--out", "run", "--wait", "--", "--epochs", "1"]
    said = shell.changed(HPCFLOW_CACHE_DIR=tmp_path / "cache")("hpcflow", "run", *words).stderr
    assert "keeping the site's own Horovod and mpi4py" in said and "compiling" not in said
    assert record("run", 0, "probe.json")["built"]["horovod"].startswith(str(worker_environment))


@pytest.fixture
def another_clusters_login(accounted_owens, tmp_path):
    """A second controller behind the same accounting, which knows nothing of Owens's jobs."""
    first = Path(accounted_owens.variables["SLURM_CONF"])
    changes = {"ClusterName": "front", "SlurmctldPort": machine.free_ports(1)[0], "StateSaveLocation": tmp_path}
    changes |= {"SlurmctldPidFile": tmp_path / "pid", "SlurmctldLogFile": tmp_path / "log"}
    lines = [
        line for line in first.read_text().splitlines() if not line.startswith((*changes, "NodeName", "Partition"))
    ]
    lines += [f"NodeName=none NodeAddr=127.0.0.1 Port={machine.free_ports(1)[0]} State=FUTURE", "PartitionName=none"]
    Path("slurm.conf").write_text("\n".join([*lines, *(f"{key}={value}" for key, value in changes.items()), ""]))
    shell = accounted_owens.changed(SLURM_CONF=tmp_path / "slurm.conf")
    with shell.start(machine.program("slurmctld"), "-D") as controller:
        try:
            eventually(lambda: not shell("squeue", status=None).returncode, 30)
            yield shell
        finally:
            controller.kill()
            accounted_owens("scancel", f"--user={os.getuid()}")


@pytest.mark.parametrize(
    ("variables", "options"),
    [({"SLURM_CLUSTERS": "owens"}, []), ({}, ["--via", "sbatch", "--sbatch", "clusters=owens"])],
    ids=["variable", "option"],
)
def test_a_job_is_followed_to_the_cluster_that_it_was_sent_to(
    another_clusters_login, accounted_owens, variables, options
):
    Path("train.py").write_text("")
    front = another_clusters_login
    front.changed(**variables)("hpcflow", "run", "train.py", "--out", "run", "--sbatch", "begin=now+1hour", *options)
    job = json.loads(Path("run/submission.json").read_text())["job_id"]

    def state():
        return accounted_owens("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T").stdout.strip()

    assert state() == "PENDING"
    assert re.search("pending|waiting", front("hpcflow", "status", "run").stdout)
    front("hpcflow", "cancel", "run")
    assert state() == "CANCELLED"
