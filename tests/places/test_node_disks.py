"""A large job's environment and code on each node's own disk, on separate hosts."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import eventually, finish, harsh_sandbox, job_of, record, shared_library

full = pytest.mark.full
NAME = "tf2.15.1-py3.10-0123456789"
OURS = f"hpcflow-{os.getuid()}"  # on each disk
LARGE = ("--nodes", "2", "--workers-per-node", "4")
SMALL = ("--nodes", "2", "--workers-per-node", "1")
TELLING = """
import ctypes, json, os, pathlib, socket, subprocess, sys
import helper, tiny
from hpcflow import worker

here, rank = pathlib.Path(__file__).parent, worker.output_dir().name
(here / f"beside_{rank}.txt").touch()
pathlib.Path(f"working_{rank}.txt").touch()
(here / f"made_by_{rank}.py").write_text("")
__import__(f"made_by_{rank}")
ctypes.CDLL(os.path.join(os.path.dirname(tiny.__file__), "extension.so"))
seen = {
    "host": socket.gethostname(), "value": tiny.VALUE, "helper": helper.__file__, "package": tiny.__file__,
    "worker": worker.__file__, "library": json.__file__, "command": subprocess.getoutput("tiny-command"),
    "linked": next(line.split()[-1] for line in open("/proc/self/maps") if "libtiny" in line),
}
(worker.output_dir() / "seen.json").write_text(json.dumps(seen))
"""
HOLDING = f"""{TELLING}
import time
while not os.path.exists("go-on"):
    time.sleep(0.2)
import tiny.late
"""


class Cluster:
    """With an environment that has one package, and no TensorFlow."""

    def __init__(self, shell, cache):
        self.environment = cache / "environments" / NAME
        self.shell = shell.changed(HPCFLOW_CACHE_DIR=cache, HPCFLOW_ENVIRONMENT=self.environment)
        self.disks = Path(shell.variables["SLURM_CONF"]).with_name("disks")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.environment], check=True)
        self.package = next(self.environment.glob("lib/python*/site-packages")) / "tiny"
        library = shared_library(self.environment / "lib/libtiny.so")
        shared_library(self.package / "extension.so", None, library, f"-Wl,--disable-new-dtags,-rpath,{library.parent}")
        (self.package / "__init__.py").write_text("VALUE = 1\n")
        (self.package / "late.py").touch()
        command = self.environment / "bin/tiny-command"
        command.write_text(f"#!{self.environment}/bin/python\nimport sys\nprint(sys.prefix)\n")
        command.chmod(0o755)
        (self.environment / "ready").touch()

    def start(self, *options, script=TELLING, out="run", **variables):
        Path("helper.py").touch()
        Path("job.py").write_text(script)
        words = ["run", "job.py", "--engine", "none", "--gpus-per-node", "0", "--cpus-per-task", "1", *options]
        return self.shell.changed(**variables).start("hpcflow", *words, "--account", "PAS1", "--out", out, "--wait")

    def run(self, *options, out="run", **variables):
        """Returns what each worker saw."""
        finish(self.start(*options, out=out, **variables))
        return [json.loads(path.read_text()) for path in sorted(Path(out).glob("attempt_1/*/seen.json"))]

    def copies(self):
        return sorted(path.parent for path in self.disks.glob(f"*/{OURS}/*/pyvenv.cfg"))

    def packs(self):
        return list(self.environment.parent.glob(f"{NAME}.pack-{'?' * 12}"))

    def age(self):
        """As if all that is on the disks was last brought two hours ago."""
        for folder in self.disks.glob(f"*/{OURS}/*/"):
            os.utime(folder, (time.time() - 7200,) * 2)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.getbasetemp()), harsh_sandbox("ascend", False, trains=False) as shell:
        yield shell


@pytest.fixture
def cluster(hosts, tmp_path_factory):
    made = Cluster(hosts, tmp_path_factory.mktemp("cache"))
    yield made
    hosts("scancel", f"--user={os.getuid()}")
    for root in made.disks.glob(f"*/{OURS}"):
        root.unlink() if root.is_symlink() else shutil.rmtree(root)


def log(run="run"):
    return next(Path(run).glob("slurm-*.out")).read_text()


def on_a_node(path):
    return path.startswith(f"/tmp/{OURS}/")


def test_a_large_job_runs_from_each_nodes_own_disk_and_loses_no_output(cluster):
    seen = cluster.run(*LARGE)

    assert len(seen) == 8 and len({one["host"] for one in seen}) == len(cluster.copies()) == 2
    assert all(on_a_node(one[part]) for one in seen for part in ("package", "worker", "command", "linked"))
    assert all(on_a_node(one["library"]) or sys.base_prefix in ("/usr", "/usr/local") for one in seen)
    assert {one["helper"] for one in seen} == {str(Path("run/code/helper.py").resolve())}
    assert len(list(Path("run/code").glob("beside_*.txt"))) == len(list(Path().glob("working_*.txt"))) == 8
    assert {copy.parent.stat().st_mode & 0o777 for copy in cluster.copies()} == {0o700}
    assert json.loads(Path("run/submission.json").read_text())["via"] == "sbatch"

    assert len(cluster.packs()) == 1
    cluster.shell("hpcflow", "env", "remove", NAME)
    assert not list(cluster.environment.parent.glob("*.pack-*"))


@full
@pytest.mark.parametrize(("size", "variables"), [(SMALL, {}), (LARGE, {"HPCFLOW_NODE_DISK": "off"})])
def test_a_small_job_or_one_that_says_off_makes_no_pack_and_no_copy(cluster, size, variables):
    seen = cluster.run(*size, **variables)
    assert {one["package"] for one in seen} == {str(cluster.package / "__init__.py")}
    assert not cluster.packs() and not cluster.copies() and "note:" not in log()
    assert json.loads(Path("run/submission.json").read_text())["via"] == "submitit"


@full
def test_the_next_job_reuses_the_copies_and_replaces_one_that_a_cleaner_or_a_job_has_damaged(cluster):
    def written():
        return [(copy / ".pack/whole").stat().st_mtime_ns for copy in cluster.copies()]

    cluster.run(*LARGE)
    before = written()
    cluster.run(*LARGE, "--via", "submitit", out="second")
    assert written() == before and "packing" in log() and "packing" not in log("second")

    first, second = (next(copy.glob("lib/*/site-packages/tiny")) for copy in cluster.copies())
    (first / "late.py").unlink()
    (second / "__init__.py").write_text("VALUE = 9\n")
    left_by_a_killed_job = cluster.copies()[0].with_name(".part-0123456789ab")
    left_by_a_killed_job.mkdir()
    seen = cluster.run(*LARGE, out="third")
    assert {one["value"] for one in seen} == {1} and all(on_a_node(one["package"]) for one in seen)
    assert (first / "late.py").exists() and not left_by_a_killed_job.exists()


@full
def test_an_edit_deep_in_the_environment_reaches_the_next_job(cluster):
    cluster.run(*LARGE)
    cluster.run(*LARGE, out="second")
    (cluster.package / "__init__.py").write_text("VALUE = 22\n")
    assert {one["value"] for one in cluster.run(*LARGE, out="third")} == {22}
    assert len(cluster.packs()) == 1

    # Without setup.sh, and long after it.
    (cluster.package / "__init__.py").write_text("VALUE = 333\n")
    names = Path(f"{cluster.environment}.pack-names")
    names.write_text("\n".join([str(int(time.time()) - 60), *names.read_text().splitlines()[1:]]))
    cluster.shell("sbatch", "--wait", "job.txt", cwd="third")
    assert record("third", 7, "seen.json", attempt=2)["value"] == 333


@full
def test_an_old_copy_is_removed_but_never_under_a_running_job(cluster):
    holding = cluster.start(*LARGE, script=HOLDING, out="holding")
    eventually(lambda: len(list(Path("holding").glob("attempt_1/*/seen.json"))) == 8, 300)
    in_use = cluster.copies()
    cluster.age()
    (cluster.package / "new.py").touch()
    cluster.run(*LARGE, out="second")
    assert len(cluster.copies()) == 4
    Path("go-on").touch()
    finish(holding)

    cluster.age()
    cluster.run(*LARGE, out="third")
    assert len(cluster.copies()) == 2 and not set(in_use) & set(cluster.copies())
    assert len(list(cluster.disks.glob(f"*/{OURS}/job-*"))) == 2


@full
def test_two_jobs_that_start_together_share_one_pack_and_one_copy_on_each_node(cluster):
    for process in [cluster.start(*LARGE, out=out) for out in ("first", "second")]:
        finish(process)
    assert record("first", 7, "seen.json")["package"] == record("second", 7, "seen.json")["package"]
    assert on_a_node(record("first", 7, "seen.json")["package"])
    assert len(cluster.packs()) == 1 and len(cluster.copies()) == 2


def in_memory(cluster):
    return {"HPCFLOW_NODE_DISK": "$OF_THE_SITE/shm", "OF_THE_SITE": "/dev"}, "/dev/shm is in memory"


def not_a_local_disk(cluster):
    return {"HPCFLOW_NODE_DISK": "/proc"}, "/proc (may be shared|is not a folder that you can write to)"


def another_users_folder_on_one_node(cluster):
    root = cluster.disks / f"nextgen-02/{OURS}"
    root.mkdir(0o700)
    os.chown(root, 12345, 12345)
    return {}, "on nextgen-02, .* is not a private folder of yours"


def no_room(cluster):
    cluster.run(*LARGE, out="earlier")
    Path(f"{cluster.packs()[0]}.size").write_text(f"{10**15}\n")
    shutil.rmtree(cluster.copies()[1])
    return {}, r"on nextgen-02, /tmp has \d+ MB free, and needs"


def no_room_for_the_pack(cluster):
    Path(f"{cluster.environment}.pack-part").symlink_to("/dev/full")
    return {}, "the pack could not be written"


def damaged_pack(cluster):
    cluster.run(*LARGE, out="earlier")
    os.truncate(cluster.packs()[0], 1000)
    shutil.rmtree(cluster.copies()[0])
    return {}, "could not be unpacked"


def sbcast_fails(cluster):
    path, folder = cluster.shell.variables["PATH"], Path("slurm").absolute()
    folder.mkdir()
    (folder / "srun").symlink_to(shutil.which("srun", path=path))
    (folder / "sbcast").write_text(f'#!/bin/sh\nexec {shutil.which("sbcast", path=path)} --jobid=1 "$@"\n')  # no job
    (folder / "sbcast").chmod(0o755)
    return {"PATH": f"{folder}:{path}"}, "sbcast could not send"


def own_environment(cluster):
    return {"HPCFLOW_CACHE_DIR": Path("another-cache").absolute()}, "only the virtual environments that it has built"


OBSTACLES = [not_a_local_disk, another_users_folder_on_one_node, no_room, no_room_for_the_pack, damaged_pack]
OBSTACLES += [sbcast_fails, own_environment]


@pytest.mark.parametrize("obstacle", [in_memory, *(pytest.param(one, marks=full) for one in OBSTACLES)])
def test_a_job_that_cannot_copy_runs_in_place_and_says_why(cluster, obstacle):
    variables, reason = obstacle(cluster)
    seen = cluster.run(*SMALL, **{"HPCFLOW_NODE_DISK": "/tmp"} | variables)

    assert [one["package"] for one in seen] == [str(cluster.package / "__init__.py")] * 2
    assert re.search(f"note: .*{reason}", log())
    assert re.search(reason, cluster.shell.summary("run", "run")[0]["note"])
    assert not list(cluster.disks.glob(f"*/{OURS}/job-{job_of('run')}-*"))


@full
def test_a_disk_that_runs_no_programs_is_not_used(cluster):
    mounting = "mkdir /tmp/noexec && mount --bind /tmp/noexec /tmp/noexec && mount -o remount,bind,noexec /tmp/noexec"
    cluster.shell("srun", "--nodelist=nextgen-01", "sh", "-c", mounting)  # in that host's own mounts
    cluster.run(*SMALL, "--env", "HPCFLOW_NODE_DISK=/tmp/noexec")
    assert "does not allow programs to run" in log()


@full
def test_why_names_the_users_line_in_a_failure_from_a_copy(cluster):
    script = "import json\nimport tiny\njson.loads('{')\n"
    finish(cluster.start(*LARGE, script=script), status=1)
    assert "/tmp/hpcflow-" in log()
    assert f'{Path("run/code/job.py").resolve()}", line 3' in cluster.shell("hpcflow", "why", "run", status=None).stdout


@full
def test_a_folder_that_was_rendered_for_one_node_copies_once_sbatch_makes_it_large(cluster):
    cluster.run("--nodes", "1", "--workers-per-node", "4")
    assert not cluster.copies()
    cluster.shell("sbatch", "--wait", "--nodes=2", "job.txt", cwd="run")
    assert on_a_node(record("run", 7, "seen.json", attempt=2)["package"])


@full
def test_the_points_of_a_sweep_share_the_copies(cluster):
    Path("helper.py").touch()
    Path("job.py").write_text(TELLING.replace('f"made_by_{rank}', 'f"made_by_{rank}_{sys.argv[2]}'))
    options = ["--engine", "none", "--gpus-per-node", "0", "--cpus-per-task", "1", "--account", "PAS1", *LARGE]
    cluster.shell("hpcflow", "sweep", "job.py", "--grid", "size=1,2", *options, "--out", "grid", "--wait")
    assert all(on_a_node(record(f"grid/point_{point}", 7, "seen.json")["worker"]) for point in (0, 1))
    assert len(cluster.packs()) == 1 and len(list(Path("grid").glob("point_*/work/working_*.txt"))) == 16


@full
@pytest.mark.parametrize("launcher", ["srun", "mpiexec"])
def test_horovod_trains_from_the_copies_with_a_users_requirement(launcher, tmp_path_factory):
    Path("site.toml").write_text(f'extends = "ascend"\n[mpi]\nlauncher = "{launcher}"\n')
    Path("requirements.txt").write_text("cowsay\n")
    options = [*SMALL, "--gpus-per-node", "0", "--account", "PAS1", "--requirements", "requirements.txt"]
    with harsh_sandbox("site.toml", False) as shell:
        words = ["run", "mnist", *options, "--out", "run", "--wait", "--", "--model", "softmax", "--epochs", "1"]
        shell.changed(HPCFLOW_NODE_DISK="/tmp")("hpcflow", *words)
    assert len({record("run", rank, "training.json")["final_weights"] for rank in (0, 1)}) == 1
    probe = record("run", 1, "probe.json")
    assert on_a_node(probe["executable"]) and on_a_node(probe["tensorflow"]["folder"])
    assert "cowsay" in json.loads(Path("run/attempt_1/packages.json").read_text())["versions"]


REHEARSAL = """
import os, sys, time
import tiny
from hpcflow import worker

worker.log(on_its_node=int(tiny.__file__.startswith("/tmp/hpcflow-")), rank=int(os.environ["RANK"]))
calls = 0
while os.environ["HPCFLOW_ATTEMPT"] == "attempt_1":
    calls += 1
    if worker.should_stop():
        worker.log(calls=calls)
        sys.exit()
    if calls == 1:
        (worker.output_dir() / "up").touch()
    time.sleep(0.2)
"""


@full
def test_64_ranks_on_8_hosts_start_from_their_disks_stop_together_and_complete_after_a_requeue(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.getbasetemp()), contextlib.ExitStack() as stack:
        shell = stack.enter_context(harsh_sandbox("ascend", False, trains=False, nodes_per_type=8))
        os.chdir(tmp_path_factory.mktemp("project"))
        cluster = Cluster(shell, tmp_path_factory.mktemp("cache"))
        size = ["--nodes", "8", "--workers-per-node", "8", "--partition", "nextgen"]
        process = cluster.start(*size, script=REHEARSAL, HPCFLOW_START_SECONDS=900)
        eventually(lambda: process.poll() is not None or len(list(Path("run").glob("attempt_1/*/up"))) == 64, 900)
        shell("scancel", "--signal=USR2", job_of("run"))
        finish(process)

        lasts = [path.read_text().splitlines()[-1] for path in Path("run").glob("attempt_1/*/metrics.jsonl")]
        assert len(lasts) == 64 and len({json.loads(line)["calls"] for line in lasts}) == 1
        rows = shell.summary("run")
        assert [(row["state"], row["rank"], row["on_its_node"]) for row in rows] == [
            ("completed", n, 1) for n in range(64)
        ]
        assert len({row["host"] for row in rows}) == len(cluster.copies()) == 8
        assert Path("run/attempt_2").exists() and log().count("hpcflow: packing") == 1
