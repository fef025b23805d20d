import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import eventually, record

SLEEPER = "import time; print('up'); time.sleep(600)"


def supervise(*command, launcher="srun", **options):
    Path("attempt_1").mkdir()
    variables = {"HPCFLOW_ATTEMPT": "attempt_1", "HPCFLOW_LAUNCHER": launcher, "SLURM_PROCID": "0", "PMI_RANK": "0"}
    variables |= {
        name: os.environ.get(name, usual) for name, usual in [("HPCFLOW_WORKERS", "1"), ("HPCFLOW_NODE_GPUS", "0")]
    }
    words = [sys.executable, "-m", "hpcflow.worker.supervisor", *command]
    return subprocess.Popen(
        words, env=os.environ | variables | {"SLURMD_NODENAME": "n7", "HPCFLOW_RANK": "0"}, **options
    )


def python(code, **options):
    return supervise(sys.executable, "-c", code, **options)


def running(code=SLEEPER, **options):
    process, output = python(code, **options), Path("attempt_1/worker_0/stdout")
    eventually(lambda: output.exists() and output.read_text() and "pid" in status())
    return process


def status():
    return record(".", 0, "status.json")


def test_output_node_and_memory_are_recorded():
    process = python(
        "import sys; x = b'x' * 2**28; print('out'); print('err', file=sys.stderr)", stdout=subprocess.PIPE
    )
    assert (process.communicate()[0], process.returncode) == (b"out\n", 0)
    assert [Path("attempt_1/worker_0", name).read_text() for name in ("stdout", "stderr")] == ["out\n", "err\n"]
    assert (status()["state"], status()["host"], status()["exit_code"]) == ("completed", "n7", 0)
    assert status()["peak_memory_mib"] >= 256


@pytest.mark.parametrize(
    ("code", "exit_code", "cause"),
    [
        ("raise KeyError('lr')", 1, "KeyError: 'lr'"),
        ("raise SystemExit(3)", 3, "exit status 3"),
        ("import os; os.kill(os.getpid(), 9)", 137, "killed by SIGKILL"),
        ("import os; os.kill(os.getpid(), 15)", 143, "killed by SIGTERM"),
    ],
)
def test_a_failure_is_recorded_with_its_cause(code, exit_code, cause):
    assert python(code).wait() == exit_code
    assert (status()["state"], status()["exit_code"], status()["cause"]) == ("failed", exit_code, cause)
    assert Path("attempt_1/first_to_end").read_text() == "0\n"


def test_a_missing_program_is_a_failure_with_a_name():
    assert supervise("no-such-program").wait() == 127
    assert "could not start no-such-program" in status()["cause"]


def test_the_launchers_descriptor_reaches_the_child():
    reader, writer = os.pipe()
    assert python(f"import os; os.write({writer}, b'pmi')", pass_fds=[writer]).wait() == 0
    assert os.read(reader, 3) == b"pmi"


def test_a_step_wide_warning_does_no_harm_and_a_stop_is_no_failure():
    process = running(start_new_session=True)
    os.killpg(process.pid, signal.SIGUSR2)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait() == 143
    assert status()["state"] == "stopped"


def test_without_srun_another_ranks_failure_stops_this_one():
    process = running(launcher="mpich")
    Path("attempt_1/first_to_end").write_text("1\n")
    assert process.wait() == 143
    assert status()["state"] == "stopped"


def test_a_killed_supervisor_takes_its_child_along_and_leaves_its_first_word():
    process = running()
    child = psutil.Process(status()["pid"])
    process.kill()
    process.wait()
    eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 10)
    assert status()["state"] == "running"


def test_a_script_that_answers_a_stop_with_status_0_has_not_completed():
    process = running(f"import signal, sys; signal.signal(15, lambda *_: sys.exit(0)); {SLEEPER}", launcher="spawn")
    process.terminate()
    process.wait()
    assert status()["state"] == "stopped"


def test_a_warning_that_comes_while_training_starts_is_not_lost():
    code = (
        "import os, time; print('up')\nwhile not os.path.exists('attempt_1/worker_0/warned'): time.sleep(0.05)\n"
        "from hpcflow.worker.supervision.interruption import Listener; Listener().leave()"
    )
    process = running(code, start_new_session=True)
    os.killpg(process.pid, signal.SIGUSR2)
    assert (process.wait(), status()["state"]) == (0, "interrupted")
    assert Path("attempt_1/requeue").exists()


def test_an_orphan_has_failed_even_if_it_saved_its_work_and_was_then_told_to_stop():
    process = running()
    Path("attempt_1/worker_0/interrupted.json").write_text('{"signal": null}')
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 137
    assert (status()["state"], status()["cause"]) == ("failed", "the process that started it was killed")


def test_the_use_of_child_processes_and_of_this_ranks_gpu_is_sampled(nvidia_smi, monkeypatch):
    nvidia_smi(gpus=[("Tesla V100", "7.0")] * 3, driver="535.104")
    monkeypatch.setenv("HPCFLOW_NODE_GPUS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    loader = "import os\nx = b'x' * 2**28\nwhile not os.path.exists('enough'): pass"
    process = python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {loader!r}])")
    usage = Path("attempt_1/worker_0/usage.jsonl")
    eventually(lambda: usage.exists() and usage.read_text().count("\n") >= 3)
    Path("enough").touch()
    assert process.wait() == 0
    sample = json.loads(usage.read_text().splitlines()[2])
    assert sample["cores"] > 0.05
    assert sample["memory_mib"] >= 256
    assert (status()["gpu_utilisation"], status()["gpu_memory_mib"]) == (0.8, 2500)
    assert 0.3 < status()["cpu_seconds"] < status()["ended"] - status()["started"] + 1


def test_a_gpu_that_reports_nothing_has_no_figure(nvidia_smi, monkeypatch):
    nvidia_smi(gpus=[("A100 MIG 1g.5gb", "8.0")], driver="535.104")
    monkeypatch.setenv("HPCFLOW_NODE_GPUS", "1")
    process = running(launcher="spawn")
    eventually(Path("attempt_1/worker_0/usage.jsonl").exists)
    process.terminate()
    process.wait()
    assert "gpu_utilisation" not in status()


def test_a_local_worker_runs_on_its_own_cores_and_still_knows_how_many(monkeypatch):
    monkeypatch.setenv("HPCFLOW_WORKERS", "2")
    code = "import os; from hpcflow.worker.supervision import placement\n"
    code += "print(len(os.sched_getaffinity(0)), placement.cores())"
    half = str(max(1, len(os.sched_getaffinity(0)) // 2))
    assert python(code, launcher="spawn", stdout=subprocess.PIPE, text=True).communicate()[0].split() == [half, half]


@pytest.mark.parametrize("from_state", ["running", "completed"])
def test_news_of_other_ranks_ends_cannot_spoil_a_success(from_state):
    process = running(
        "import os, time\nprint('up')\nwhile not os.path.exists('go'): time.sleep(0.01)", launcher="mpich"
    )
    Path("attempt_1/worker_1").mkdir()
    Path("attempt_1/worker_1/status.json").write_text('{"state": "completed"}')
    Path("go").touch()
    while process.poll() is None:
        if status()["state"] in (from_state, "completed"):
            process.send_signal(signal.SIGUSR1)
        time.sleep(0.001)
    assert (process.returncode, status()["state"]) == (0, "completed")


def test_a_stop_that_interrupts_another_does_not_hang_the_supervisor():
    """A cancelled rank hears it twice within microseconds: from hpcflow, and from the process that mpiexec started."""
    process = running(
        "import os, signal, time\nsignal.signal(15, signal.SIG_IGN)\nprint('up')\n"
        "while not os.path.exists('go'): time.sleep(0.01)"
    )
    try:
        for burst in range(500):
            for _ in range(2 + burst % 50):
                process.terminate()
            time.sleep(0.001)
        Path("go").touch()
        process.wait(timeout=30)
    finally:
        process.kill()
    assert status()["state"] == "stopped"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2], ids=lambda number: number.name)
def test_a_signal_that_comes_as_a_rank_leaves_does_not_kill_it(number):
    """Like MPI_Finalize, `__del__` runs after Python has dropped its handlers."""
    code = (
        "import os; from hpcflow.worker.supervision.interruption import Listener\n"
        f"class Late:\n    def __del__(self, kill=os.kill, pid=os.getpid()): kill(pid, {int(number)})\n"
        "late = Late(); Listener().leave()"
    )
    python(code).wait()
    assert (status()["state"], status()["exit_code"]) == ("interrupted", 75)
