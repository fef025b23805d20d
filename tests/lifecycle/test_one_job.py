"""One job to a folder, none left behind, and a true state whatever is killed or moved."""

import hashlib
import json
import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
from support import eventually, finish, job_of, record

import hpcflow
from hpcflow.api import waiting
from hpcflow.cli import execute, frames
from hpcflow.lifecycle import follow

full = pytest.mark.full
SLEEPER = "import time; print('up'); time.sleep(600)"
# A child, and a daemon that has left its session, its parent and its variables.
PARENT = f"""
import subprocess
child = subprocess.Popen(["sleep", "600"]).pid
daemon = subprocess.check_output("env -i setsid sleep 600 > /dev/null & echo $!", shell=True, text=True)
open("children", "a").write(f"{{child}} {{daemon}}")
{SLEEPER}
"""
CPU = ["--gpus-per-node", "0"]


def is_up(run="run", rank=0, attempt=1):
    output = Path(run, f"attempt_{attempt}/worker_{rank}/stdout")
    return output.exists() and output.read_text() and "pid" in record(run, rank, "status.json", attempt)


def started(shell, code, *options, ranks=1):
    Path("train.py").write_text(code)
    process = shell.start("hpcflow", "run", "train.py", "--out", "run", *options)
    eventually(lambda: all(is_up(rank=rank) for rank in range(ranks)))
    return process


def gone(*pids):
    def alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, pids))


def status(shell, run="run"):
    return json.loads(shell("hpcflow", "status", run, "--json", status=None).stdout)


def queue(shell):
    return shell("squeue", "--noheader", "--states=PENDING,RUNNING", "--format=%i").stdout.split()


def test_of_resumes_at_the_same_moment_one_is_submitted(owens):
    Path("train.py").write_text(f"open('go'); {SLEEPER}")
    owens("hpcflow", "run", "train.py", *CPU, "--out", "run", "--wait", status=1)
    Path("go").touch()
    results = [finish(process, None) for process in [owens.start("hpcflow", "resume", "run") for _ in range(3)]]
    assert sorted(result.returncode for result in results) == [0, 2, 2]
    assert len(queue(owens)) == 1


def test_of_two_sbatch_one_trains_and_a_copy_of_the_folder_may_too(owens):
    Path("train.py").write_text(SLEEPER)
    owens("hpcflow", "render", "train.py", *CPU, "--out", "run")
    owens("bash", "-c", "sbatch job.txt; sbatch job.txt", cwd="run")
    eventually(lambda: is_up() and len(queue(owens)) == 1)
    assert [path.name for path in Path("run").glob("*attempt*")] == ["attempt_1"]
    assert f"job {job_of('run')} already works" in "".join(log.read_text() for log in Path("run").glob("*.out"))

    shutil.copytree("run", "copy")
    assert "was not cancelled" in owens("hpcflow", "cancel", "copy", status=1).stderr
    owens("sbatch", "job.txt", cwd="copy")
    eventually(lambda: is_up("copy", attempt=2))
    assert len(queue(owens)) == 2


@pytest.mark.full
def test_a_job_that_waited_while_another_completed_the_run_does_nothing(owens):
    Path("train.py").write_text("import time; time.sleep(1.5)")
    owens("hpcflow", "render", "train.py", *CPU, "--out", "run")
    script = "sbatch --wait --dependency=afterany:$(sbatch --parsable job.txt) job.txt"
    owens("bash", "-c", script, cwd="run")
    assert [path.name for path in Path("run").glob("attempt*")] == ["attempt_1"]


def test_a_waiting_job_of_a_hand_typed_sbatch_is_seen_and_cancelled(owens):
    Path("train.py").write_text(SLEEPER)
    owens("hpcflow", "render", "train.py", *CPU, "--out", "run")
    owens("sbatch", "--hold", "job.txt", cwd="run")
    assert "is in the queue already" in owens("hpcflow", "run", "run", status=2).stderr
    assert "Cancelled" in owens("hpcflow", "cancel", "run").stderr
    assert queue(owens) == []


@pytest.mark.parametrize("via", ["submitit", pytest.param("sbatch", marks=full)])
def test_a_moved_run_is_cancelled_and_the_one_in_its_place_is_not(owens, via):
    finish(started(owens, SLEEPER, *CPU, "--via", via))
    os.rename("run", "moved")
    assert status(owens, "moved")["state"] == "running"
    finish(started(owens, SLEEPER, *CPU, "--via", via))
    owens("hpcflow", "cancel", "moved")
    assert queue(owens) == [job_of("run")]
    eventually(lambda: status(owens, "moved")["state"] == "cancelled")


def test_cancel_says_so_when_slurm_does_not_end_the_job(owens, tmp_path):
    finish(started(owens, SLEEPER, *CPU))
    Path("scancel").write_text("#!/bin/sh\n")
    Path("scancel").chmod(0o755)
    deaf = owens.changed(PATH=f"{tmp_path}:{owens.variables['PATH']}")
    assert "Slurm still reports the state RUNNING" in deaf("hpcflow", "cancel", "run", status=1).stderr
    assert status(owens)["state"] == "running"


def test_running_a_completed_run_changes_nothing_in_it(laptop):
    def contents():
        files = filter(Path.is_file, Path("run").rglob("*"))
        return {path: (path.stat().st_mtime_ns, hashlib.sha256(path.read_bytes()).digest()) for path in files}

    Path("train.py").write_text("open('ran', 'a').write('.')")
    hpcflow.run("train.py", out="run")
    before = contents()
    assert "has completed, so nothing was started" in laptop("hpcflow", "run", "run").stderr
    assert hpcflow.run(shutil.copytree("run", "copy", copy_function=shutil.copyfile)).state == "completed"
    assert (contents(), Path("ran").read_text()) == (before, ".")


def test_a_second_local_job_txt_is_refused(laptop):
    process = started(laptop, SLEEPER)
    assert "another job already works" in laptop("bash", "run/job.txt", status=1).stderr
    assert status(laptop)["attempt"] == 1
    laptop("hpcflow", "cancel", "run")
    finish(process, status=1)


@pytest.mark.parametrize(
    "mishap", ["nothing", "shell killed", "supervisor suspended", "moved", pytest.param("deaf to TERM", marks=full)]
)
def test_cancel_returns_when_a_local_job_and_all_its_children_have_gone(laptop, mishap):
    deaf = "import signal; signal.signal(15, signal.SIG_IGN)" if mishap == "deaf to TERM" else ""
    process, run = started(laptop, deaf + PARENT), "run"
    worker = record("run", 0, "status.json")
    if mishap == "shell killed":
        os.kill(int(job_of("run").removeprefix("local-")), signal.SIGKILL)
    elif mishap == "supervisor suspended":
        os.kill(worker["supervisor_pid"], signal.SIGSTOP)
    elif mishap == "moved":
        run = shutil.move("run", "moved")
        assert "has been moved or deleted" in finish(process, status=1).stderr
    assert status(laptop, run)["state"] == "running"
    laptop("hpcflow", "cancel", run)
    assert gone(worker["pid"], worker["supervisor_pid"], *Path("children").read_text().split())
    assert status(laptop, run)["state"] == "cancelled"
    process.wait(30)


@pytest.mark.parametrize("engine", ["horovod", pytest.param("tf", marks=full)])
def test_a_killed_supervisor_ends_the_other_ranks_and_every_child(laptop, engine):
    process = started(laptop, PARENT, "--workers-per-node", "2", "--engine", engine, ranks=2)
    os.kill(record("run", 1, "status.json")["supervisor_pid"], signal.SIGKILL)
    assert "worker 1 failed" in finish(process, status=1, seconds=30).stderr
    assert gone(record("run", 0, "status.json")["pid"], *Path("children").read_text().split())


def test_children_do_not_outlive_a_script_that_completes(laptop):
    Path("train.py").write_text(PARENT.replace(SLEEPER, ""))
    assert hpcflow.run("train.py").state == "completed"
    assert gone(*Path("children").read_text().split())


def test_a_job_whose_folder_is_deleted_stops(laptop):
    process = started(laptop, PARENT)
    worker = record("run", 0, "status.json")["pid"]
    shutil.rmtree("run")
    assert "has been moved or deleted" in finish(process, status=1).stderr
    eventually(lambda: gone(worker, *Path("children").read_text().split()), 20)
    assert not Path("run").exists()


@pytest.mark.parametrize("step", [lambda run: waiting.followed(run, True), waiting.failure], ids=["follow", "explain"])
def test_a_folder_that_goes_between_a_commands_steps_is_said_to_be_gone(tmp_path, step):
    with pytest.raises(hpcflow.HpcflowError, match="has been moved or deleted") as caught:
        step(hpcflow.Run(tmp_path / "run"))
    assert caught.value.exit_status == 1


def move_run_just_before(monkeypatch, module, name):
    real = getattr(module, name)

    def after_moving(*args):
        os.rename("run", "moved")
        return real(*args)

    monkeypatch.setattr(module, name, after_moving)


def test_a_folder_that_goes_while_its_job_is_asked_after_is_not_taken_for_its_end(laptop, monkeypatch):
    process = started(laptop, SLEEPER)
    move_run_just_before(monkeypatch, follow, "job_state")
    try:
        with pytest.raises(hpcflow.HpcflowError, match="has been moved or deleted"):
            hpcflow.Run("run").wait(30)
    finally:
        laptop("hpcflow", "cancel", "moved")
        process.wait(30)


def test_a_folder_that_goes_just_before_its_summary_is_said_to_be_gone(laptop, monkeypatch, capsys):
    Path("train.py").touch()
    move_run_just_before(monkeypatch, frames, "print_summary")
    assert execute(["run", "train.py", "--out", "run"]) == 1
    assert "has been moved or deleted" in capsys.readouterr().err


def test_a_handle_with_no_folder_is_named_by_its_path(tmp_path):
    with pytest.raises(hpcflow.HpcflowError) as caught:
        hpcflow.open_run(hpcflow.Run(tmp_path / "run"))
    assert caught.value.finding.message.startswith(f"{tmp_path / 'run'} is neither")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_local_job_ends_with_the_command_that_waits_for_it(laptop, number):
    process = started(laptop, SLEEPER)
    process.send_signal(number)
    assert "Stopped." in finish(process, status=128 + number).stderr
    assert gone(record("run", 0, "status.json")["pid"])


@pytest.mark.parametrize("delay", [0, 0.002, 0.01, 0.1])
def test_ctrl_c_just_as_a_local_job_starts_stops_it(laptop, delay):
    Path("train.py").write_text(SLEEPER)
    process = laptop.start("hpcflow", "run", "train.py", "--out", "run")
    while not Path("run/local.out").exists():
        assert process.poll() is None
    time.sleep(delay)
    process.send_signal(signal.SIGINT)
    finish(process, status=130, seconds=60)
    assert status(laptop)["state"] == "cancelled"
    assert not [one for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == os.path.abspath("run")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_folder_that_was_being_written_does_not_block_its_name(laptop, number):
    Path("train.py").touch()
    grid = "a=" + ",".join(map(str, range(1000)))
    process = laptop.start("hpcflow", "sweep", "train.py", "--grid", grid, "--out", "run")
    while not Path("run/point_5").exists():
        assert process.poll() is None
    process.send_signal(number)
    finish(process, status=None)
    assert Path("run").exists() == (number == signal.SIGKILL)
    assert hpcflow.render("train.py", out="run").state == "not_submitted"


def test_a_local_sweep_whose_shell_is_killed_starts_no_further_point(laptop):
    Path("train.py").write_text(
        f"import os, time\nprint('up')\nwhile not os.path.exists({os.path.abspath('go')!r}): pass"
    )
    sweep = hpcflow.sweep("train.py", grid={"n": [1, 2]}, out="run", wait=False)
    eventually(lambda: is_up("run/point_0"))
    os.kill(int(sweep.runs[1].job_id.removeprefix("local-")), signal.SIGKILL)
    Path("go").touch()
    assert sweep.wait(30).status()["points"] == {"completed": 1, "failed": 1}
    eventually(lambda: "255" in Path("run/local.out").read_text())
    assert not Path("run/point_1/attempt_1").exists()


@pytest.mark.parametrize("damaged", ["sweep.json", "point_0/plan.json", "point_1/submission.json"])
def test_one_damaged_folder_spoils_no_other(laptop, damaged):
    Path("train.py").write_text("print('score=1')")
    hpcflow.sweep("train.py", grid={"n": [1, 2]}, out="old")
    good = hpcflow.run("train.py", out="good")
    Path("old", damaged).write_text("{")
    expected = {"sweep.json": "unreadable", "point_0/plan.json": "failed"}.get(damaged, "completed")
    assert hpcflow.list_runs().set_index("run")["state"].to_dict() == {"good": "completed", "old": expected}
    assert hpcflow.open_run(good.job_id).path == good.path
    if damaged == "point_0/plan.json":
        assert status(laptop, "old")["points"] == {"completed": 1, "unreadable": 1}
        assert "plan.json is damaged, so it is left out" in laptop("hpcflow", "summary", "old").stderr
