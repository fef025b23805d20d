"""The rest of the day: --after, shell, fetch, rerun and clean."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import HPCFLOW, ROOT, eventually
from support.projects import plan_of, write

import hpcflow

full = pytest.mark.full
CPU = ["--gpus-per-node", "0"]


def waiting_script(tmp_path):
    return f"import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.1)"


def test_after_joins_runs_and_sweeps_of_one_cluster(owens, tmp_path):
    write({"a.py": waiting_script(tmp_path), "other.toml": 'extends = "owens"\nname = "other"'})
    owens("hpcflow", "run", "a.py", *CPU, "--out", "r/pre")
    owens("hpcflow", "sweep", "a.py", *CPU, "--grid", "n=1,2", "--out", "r/sweep", "--after", "r/pre")
    owens("hpcflow", "run", "a.py", *CPU, "--out", "r/post", "--after", "r/sweep")
    ids = {row["run"]: row["job_id"] for row in json.loads(owens("hpcflow", "runs", "--json").stdout)}
    for later, earlier in ("r/sweep", "r/pre"), ("r/post", "r/sweep"):
        assert f"afterok:{ids[earlier]}" in owens("squeue", "--noheader", f"--jobs={ids[later]}", "--format=%E").stdout
    refused = owens(
        "hpcflow", "run", "a.py", *CPU, "--cluster", "other.toml", "--after", "r/pre", "--out", "x", status=2
    )
    assert ("cannot wait for it" in refused.stderr, Path("x").exists()) == (True, False)
    assert "give arguments, --out" in owens("hpcflow", "run", "r/sweep", "--out", "y", "--", "1", status=2).stderr


@full
def test_points_that_were_resumed_with_other_resources_do_not_change_the_rest(owens):
    write({"a.py": "import os, sys\nprint(f\"nodes={os.environ['SLURM_NNODES']}\")\nsys.exit(1)"})
    owens("hpcflow", "sweep", "a.py", *CPU, "--grid", "n=1,2", "--out", "s", "--wait", status=1)
    os.rename("s/point_1/plan.json", "hidden.json")  # As if it were still running.
    owens("hpcflow", "resume", "s", "--nodes", "2", "--wait", status=1)
    os.rename("hidden.json", "s/point_1/plan.json")
    owens("hpcflow", "resume", "s", "--wait", status=1)
    assert [(row["workers"], row["nodes"]) for row in owens.summary("s", "run")] == [(2, 2), (1, 1)]


PROBE = "import os, mine; from hpcflow import worker; print(os.environ['MODE'], os.environ.get('SLURM_CPUS_PER_TASK'))"


def test_a_shell_has_the_runs_environment_on_a_compute_node(owens):
    write({"a.py": "", "src/mine.py": ""})
    owens("hpcflow", "render", "a.py", *CPU, "--nodes", "2", "--env", "MODE=x", "--out", "run")
    assert owens("hpcflow", "shell", "run", "-c", "3", "--", "python", "-c", PROBE).stdout == "x 3\n"
    owens("hpcflow", "shell", *CPU, "--", "bash", "-c", "exit 7", status=7)
    assert not Path("hpcflow-runs").exists()


def test_a_shell_on_a_terminal_keeps_the_jobs_python_and_hpcflow_itself(laptop, tmp_path):
    write({".bashrc": "PATH=/usr/bin:/bin", "src/mine.py": "", "setup.py": ""})
    ours, theirs = pty.openpty()
    typed = f'python -c "{PROBE}" > seen; {" ".join(HPCFLOW)} sites list >> seen; exit 3\n'
    os.write(ours, typed.encode())
    variables = laptop.variables | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [*HPCFLOW, "shell", "--env", "MODE=$TMPDIR/x"]
    assert (
        subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs, env=variables, timeout=200).returncode == 3
    )
    os.close(ours), os.close(theirs)
    seen = Path("seen").read_text()
    assert (seen.splitlines()[0], "pitzer" in seen) == (f"{tmp_path}/x None", True)


@full
def test_a_shell_opens_through_ssh(login):
    write({"a.py": "", "src/mine.py": ""})
    words = ["--cluster", "owens", *CPU, "--ssh", "login", "--env", "MODE=x", "--out", "run", "--wait"]
    login.laptop("hpcflow", "run", "a.py", *words)
    assert login.laptop("hpcflow", "shell", "run", "--", "python", "-c", PROBE).stdout.endswith("x 4\n")
    assert not list(login.home.glob("hpcflow-runs/shell-*"))


SAVES = (
    "import os\nos.makedirs('best'); open('best/modèle.keras', 'wb').write(bytes(range(256))); open('notes.txt', 'w')"
)


@pytest.mark.parametrize("place", ["login", "ovh", pytest.param("qarnot", marks=full)])
def test_fetch_brings_what_the_job_wrote_and_replaces_nothing_of_ours(request, place):
    write({"a.py": SAVES})
    shell = request.getfixturevalue(place)
    shell, where = (shell.laptop, ["owens", "--ssh", "login"]) if place == "login" else (shell, [place])
    shell("hpcflow", "run", "a.py", "--cluster", *where, *CPU, "--out", "run", "--wait")
    Path("run/job.txt").write_text("mine")
    shell("hpcflow", "fetch", "run", "*.keras")
    assert (Path("run/best/modèle.keras").read_bytes(), Path("run/notes.txt").exists()) == (bytes(range(256)), False)
    assert "run/notes.txt" in shell("hpcflow", "fetch").stdout
    assert Path("run/job.txt").read_text() == "mine"
    assert "no file that matches" in shell("hpcflow", "fetch", "run", "nothing", status=2).stderr


@full
def test_fetch_finds_a_sweeps_files_and_those_above_them(login):
    write({"p/a.py": "open('model.keras', 'w'); open('../up.txt', 'w')"})
    words = ["--cluster", "owens", *CPU, "--ssh", "login", "--grid", "n=1,2", "--out", "s", "--wait"]
    login.laptop("hpcflow", "sweep", "a.py", *words, cwd="p")
    there = login.home / json.loads(Path("p/s/remote.json").read_text())["folder"]
    eventually(lambda: len(list(there.glob("point_*/attempt_1/exit_code"))) == 2)
    fetched = login.laptop("hpcflow", "fetch", "s/point_1", "*.keras", "up.txt", cwd="p").stdout.split()
    assert [(path.split("/")[1:3], Path(path).name) for path in fetched] == [
        (["point_1", "above"], "up.txt"),
        (["point_1", "work"], "model.keras"),
    ]


@full
def test_a_run_over_ssh_is_run_anew_there(login):
    write({"a.py": "print('old')"})
    login.laptop("hpcflow", "run", "a.py", "--cluster", "owens", *CPU, "--ssh", "login", "--out", "run", "--wait")
    write({"a.py": "print('new')"})
    login.laptop("hpcflow", "rerun", "run", "--out", "again", "--wait")
    assert login.laptop("hpcflow", "logs", "again").stdout == "old\n"
    assert "tensorflow-cpu==2.15.1" in plan_of("again")["packages"]


def test_rerun_has_the_code_and_settings_as_they_were(laptop):
    write({"a.py": "import sys; print(open('c.yaml').read(), *sys.argv[1:])", "c.yaml": "old"})
    first, sweep = hpcflow.run("a.py", ["x"]), hpcflow.sweep("a.py", grid={"n": [1, 2]})
    write({"a.py": "1 / 0", "c.yaml": "new"})
    again = hpcflow.rerun(first)
    assert (again.path != first.path, again.logs(), again.status()["attempt"]) == (True, "old x\n", 1)
    assert [run.logs() for run in hpcflow.rerun(sweep).runs] == ["old --n 1\n", "old --n 2\n"]
    wider = hpcflow.rerun(first, workers_per_node=2)
    assert (plan_of(wider)["workers_per_node"], wider.logs(1)) == (2, "old x\n")


@full
def test_a_run_of_the_first_release_is_run_anew_and_cleaned(laptop):
    shutil.copytree(ROOT / "tests/release/format_1/failed", "old")
    shutil.unpack_archive(ROOT / "tests/release/format_1/runtime.tar.xz", "old")
    again = hpcflow.rerun("old")
    assert (again.status()["attempt"], again.state) == (1, "failed")
    assert (again.path / "code/train.py").read_text() == Path("old/code/train.py").read_text()
    hpcflow.clean("old", yes=True)
    assert not Path("old/attempt_1").exists()


def test_clean_shows_first_and_keeps_what_is_not_ours(laptop, tmp_path):
    code = "from hpcflow import worker\nopen(worker.output_dir() / 'model.h5', 'w'); open(__file__ + '.out', 'w')"
    write({"a.py": code, "b.py": waiting_script(tmp_path), "data/x.bin": "data"})
    done, live = hpcflow.run("a.py", out="done"), hpcflow.run("b.py", out="live", wait=False)
    write({"done/my notes.txt": ""})
    assert "add --yes" in laptop("hpcflow", "clean", "done", "live").stderr
    assert done.state == "completed"
    assert hpcflow.clean(["done", "live"], yes=True)["removed"].tolist() == [True, False]
    left = {str(path) for path in Path("done").rglob("*") if not path.is_dir()}
    assert left == {"done/attempt_1/worker_0/model.h5", "done/code/a.py.out", "done/my notes.txt"}
    Path("go").touch()
    assert (live.wait(30).state, Path("data/x.bin").read_text()) == ("completed", "data")
    hpcflow.clean("live", yes=True)
    assert not Path("live").exists()


def test_clean_keeps_an_environment_that_a_job_elsewhere_needs(owens, tmp_path):
    cache = tmp_path / "cache/environments"
    shell = owens.changed(HPCFLOW_CACHE_DIR=cache.parent)
    write(
        {
            "p/a.py": "",
            "elsewhere/x": "",
            "cache/environments/mine/ready": "",
            "cache/environments/extras-0123456789/ready": "",
        }
    )
    shell("hpcflow", "render", "a.py", *CPU, "--sbatch", "hold", "--out", "run", cwd="p")
    needed = cache / plan_of("p/run")["environment_key"]
    write({f"{needed}/ready": "x"})
    shell("hpcflow", "run", "run", cwd="p")
    rows = json.loads(shell("hpcflow", "clean", "--yes", "--json", cwd="elsewhere").stdout)
    assert {row["name"]: row["removed"] for row in rows} == {"extras-0123456789": True, needed.name: False}
    shell("hpcflow", "cancel", "p/run")
    eventually(lambda: not shell("squeue", "--noheader").stdout)
    with subprocess.Popen(
        [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, env={"PATH": f"{needed}/bin"}
    ) as user:
        assert f"process {user.pid} uses it" in shell("hpcflow", "clean", "--yes", cwd="elsewhere").stdout
        user.communicate(b"\n")
    shell("hpcflow", "clean", "--yes", cwd="elsewhere")
    assert [path.name for path in cache.iterdir() if path.is_dir()] == ["mine"]
