"""The run.sh that `container` writes, with no container. An engine's init signals it alone, and ends when it does."""

import os
import signal
from pathlib import Path

import pytest
from support import eventually, finish, sample_arrays, write_idx
from support.projects import write
from support.stopping import LONG, assert_resumed, assert_saved, until_it_trains

import hpcflow

RUN = "app/application/src/run.sh"
WAITS = """
import pathlib, signal, sys, time
{}
pathlib.Path("ready").touch()
time.sleep(600)
"""


@pytest.fixture
def shell(laptop):
    return laptop.changed(DATA_DIR="app/data", OUTPUT_DIR="app/output")


def pack(text, include=(), **files):
    write({Path("p/a.py"): text, **{Path("p", name): content for name, content in files.items()}})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("p")
        hpcflow.container("a.py", out="../app", gpus_per_node=0, include=include)


def test_the_same_run_sh_works_with_no_container(laptop):
    data = write_idx(Path("digits"), {name: array[:600] for name, array in sample_arrays().items()})
    hpcflow.container("mnist", ["--model", "softmax", "--epochs", "1", "--data", data], out="app")
    laptop.changed(OUTPUT_DIR="output", DEVICE="cpu")("application/src/run.sh", cwd="app")
    summary = hpcflow.open_run("app/output").summary("run")
    assert summary.loc[0, ["state", "data", "examples"]].tolist() == ["completed", "custom", 550]
    assert Path("app/output/attempt_1/exit_code").read_text() == "0\n"
    said = laptop.changed(OUTPUT_DIR="other", DATA_DIR="app/data")(RUN, status=1).stderr
    assert "there is no data in app/data" in said


def test_a_stop_and_ctrl_c_each_save_and_the_next_start_goes_on(shell, cli):
    hpcflow.container("mnist", LONG, out="app", gpus_per_node=0, workers_per_node=2)
    first = shell.start(RUN)
    until_it_trains("app/output", 1, first)
    assert "another job is already running" in shell(RUN, status=1).stderr
    first.terminate()
    assert first.wait() == 75
    place = assert_saved("app/output")  # before anything else has had time to end
    assert f"saved after {place}" in finish(first, 75).stdout
    status = cli("status", "app/output").stdout
    assert status.startswith("output: stopped\n") and "start the container again" in status
    assert hpcflow.open_run("app/output").status()["state"] == "failed"  # as released

    second = shell.start("setsid", RUN)
    until_it_trains("app/output", 2, second)
    os.killpg(second.pid, signal.SIGINT)
    shown = finish(second, 75).stdout
    assert_resumed("app/output", 2, place)
    assert f"saved after {assert_saved('app/output', 2)}" in shown
    assert "attempt 1" not in shown


@pytest.mark.parametrize("answer", ["", "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))"])
def test_a_script_that_is_stopped_has_not_succeeded(shell, answer):
    pack(WAITS.format(answer))
    job = shell.start(RUN)
    eventually(Path("app/output/ready").exists)
    job.terminate()
    status = finish(job, None).returncode
    assert status not in (0, 75)
    assert Path("app/output/attempt_1/exit_code").read_text() == f"{status}\n"


def test_a_stop_does_not_wait_for_a_download(shell):
    hpcflow.container("mnist", LONG, out="app", gpus_per_node=0)
    setup = Path("app/application/src/cpu/setup.sh")
    setup.write_text("touch downloading; sleep 600")
    job = shell.start(RUN)
    eventually(Path("app/output/downloading").exists)
    job.terminate()
    finish(job, 143, seconds=120)
    assert Path("app/output/attempt_1/exit_code").read_text() == "143\n"


def test_a_job_whose_shell_is_killed_by_a_broken_pipe_records_no_success(shell):
    pack("print(1)")
    script = Path("app/application/src/cpu/job.txt")
    script.write_text(script.read_text().replace("\nprepare ", "\nkill -PIPE $$\nprepare "))
    shell(RUN, status=141)
    assert Path("app/output/attempt_1/exit_code").read_text() == "141\n"


def test_mended_code_is_what_the_next_start_runs(shell):
    pack("raise SystemExit(3)")
    assert shell(RUN, status=None).returncode != 0
    Path("app/application/src/shared/code/a.py").write_text("print('mended')")
    result = shell(RUN)
    assert "mended" in result.stdout
    assert "code has changed since the last start" in result.stderr
    assert Path("app/output/before_attempt_2/code/a.py").read_text() == "raise SystemExit(3)"
    Path("app/output/code/a.py").write_text("print('edited in the run')")
    assert "edited in the run" in shell(RUN).stdout


@pytest.mark.parametrize("more", [{}, {"setup.sh": "true"}], ids=["in the run folder", "in work"])
def test_a_script_finds_the_data(shell, more):
    pack("print(open('data/n.txt').read())", **more)
    Path("app/data/n.txt").write_text("mounted")
    assert "mounted\n" in shell(RUN).stdout


def test_no_data_does_not_hide_the_projects_own(shell):
    pack("print(open('data/n.txt').read())", ["data"], **{"data/n.txt": "its own"})
    assert "its own\n" in shell(RUN).stdout


def test_a_folder_of_other_things_is_left_alone(shell):
    pack("print(1)")
    Path("app/output/thesis.tex").touch()
    assert "is not empty, and is not a run folder" in shell(RUN, status=1).stderr
    assert os.listdir("app/output") == ["thesis.tex"]
