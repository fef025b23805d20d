"""Jobs with more ranks than rank 0 talks to. They have real supervisors, but no TensorFlow and no launcher."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import ROOT, eventually, record

full = pytest.mark.full
RANKS = 11  # Ranks 9 and 10 are below rank 1.
ATTEMPT = Path("attempt_1")
COUNTING = """
import os, time
from hpcflow import worker
worker.should_stop()
print("up")
calls = 0
while not worker.should_stop():
    calls += 1
    time.sleep(0.05 + int(os.environ["RANK"]) / 200)
print(calls)
"""
# Each process notes the paths that it asks about. Python has no audit event for stat.
NOTING = """
import os, sys
log = os.open(f"{os.environ['NOTES']}/{os.environ['HPCFLOW_RANK']}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def note(path):
    if "attempt_1" in str(path):
        os.write(log, f"{path}\\n".encode())
def stat(path, *more, original=os.stat, **named):
    note(path)
    return original(path, *more, **named)
os.stat = stat
sys.addaudithook(lambda event, given: event in ("open", "os.listdir", "os.scandir") and note(given[0]))
"""
MEETING = """
import json, os
from hpcflow.worker.distribute.meeting import END, Message, meeting
from hpcflow.worker.distribute.turns import Change, Turns
all, rank = meeting(), int(os.environ["RANK"])
turns = Turns(all)
def write(name, host=""):
    def act():
        with open(name + host, "a") as file:
            return False, file.write(f"{rank} ")
    return turns.take(Change("open", name, host), act).rank
"""


@pytest.fixture
def start():
    """Starts a job's supervisors, and returns them."""
    started = []

    def start(code, ranks=RANKS, launcher="spawn", apart=(), only=None, supervised=True, **more):
        ATTEMPT.mkdir(exist_ok=True)
        variables = {"HPCFLOW_ATTEMPT": ATTEMPT, "HPCFLOW_LAUNCHER": launcher, "HPCFLOW_ENGINE": "none", **more}
        variables |= {"HPCFLOW_WORKERS": ranks, "SLURM_NTASKS": ranks, "HPCFLOW_NODE_GPUS": 0}
        for rank in range(ranks) if only is None else only:
            own = dict.fromkeys(["HPCFLOW_RANK", "SLURM_PROCID", "SLURM_LOCALID", "PMI_RANK", "MPI_LOCALRANKID"], rank)
            words = [sys.executable, "-m", "hpcflow.worker.supervisor", sys.executable, "-c", code]
            if not supervised:
                folder = ATTEMPT / f"worker_{rank}"
                folder.mkdir()
                own |= {"RANK": rank, "HPCFLOW_RUN_DIR": ".", "HPCFLOW_OUTPUT_DIR": folder}
                words = ["sh", "-c", f'exec "$@" > {folder}/stdout', "-", *words[3:]]
            if rank in apart:
                words = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *words]
            environment = os.environ | {name: str(value) for name, value in (variables | own).items()}
            with Path("job.out").open("a") as log:
                started.append(subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL, stderr=log))
        return started

    yield start
    for process in started:
        process.kill()
        process.wait()


def output(rank, name="stdout"):
    path = ATTEMPT / f"worker_{rank}" / name
    return path.read_text() if path.exists() else ""


def all_up(job):
    eventually(lambda: all(output(rank) for rank in range(len(job))))
    return job


def states(job, ranks=None):
    ranks = range(len(job)) if ranks is None else ranks
    for rank in ranks:
        job[rank].wait(timeout=120)
    return {record(".", rank, "status.json")["state"] for rank in ranks}


def assert_stopped_together(job, ranks=None):
    assert states(job, ranks) == {"interrupted"}
    ranks = range(len(job)) if ranks is None else ranks
    assert len({output(rank) for rank in ranks}) == 1
    assert not any(output(rank, "stderr") for rank in ranks)


@pytest.mark.parametrize(
    ("ranks", "launcher"),
    [(RANKS, "spawn"), *(pytest.param(*one, marks=full) for one in [(3, "mpich"), (30, "mpich"), (RANKS, "srun")])],
)
def test_only_rank_0_watches_the_run_folder_and_a_warning_to_the_last_rank_stops_all(start, ranks, launcher):
    notes = Path("notes").resolve()
    notes.mkdir()
    (notes / "sitecustomize.py").write_text(NOTING)
    job = all_up(start(COUNTING, ranks, launcher, NOTES=notes, PYTHONPATH=f"{notes}:{ROOT}"))

    def looks():
        """At what the ranks share."""
        paths = [(notes / str(rank)).read_text().splitlines() for rank in range(ranks)]
        return [sum(f"worker_{rank}" not in path for path in own) for rank, own in enumerate(paths)]

    def the_others_rest():
        before = looks()
        eventually(lambda: looks()[0] > before[0] + 50)
        return looks()[1:] == before[1:]

    eventually(the_others_rest, 60)
    first = psutil.Process(record(".", 0, "status.json")["supervisor_pid"])
    assert [one.status for one in first.net_connections("tcp")] == ["ESTABLISHED"] * min(ranks - 1, 8)
    job[-1].send_signal(signal.SIGUSR2)
    assert_stopped_together(job)


@full
@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize("lost", [0, 1])
def test_the_ranks_below_a_supervisor_that_hangs_or_dies_still_learn_of_a_failure(start, lost, number):
    job = all_up(start("import time; print('up'); time.sleep(600)"))
    job[lost].send_signal(number)
    os.kill(eventually(lambda: record(".", 5, "status.json").get("pid")), signal.SIGKILL)
    assert states(job, set(range(RANKS)) - {lost, 5}) == {"stopped"}
    assert (ATTEMPT / "first_to_end").read_text() == "5\n"


@full
def test_should_stop_agrees_though_ranks_0_and_1_have_finished(start):
    job = all_up(start(COUNTING.replace("calls = 0", "calls = 0\nif int(os.environ['RANK']) < 2: raise SystemExit")))
    assert states(job, [0, 1]) == {"completed"}
    job[9].send_signal(signal.SIGUSR2)
    assert_stopped_together(job, range(2, RANKS))


@full
def test_deleting_the_run_folder_ends_every_rank(start):
    job = all_up(start("import time; print('up'); time.sleep(600)"))
    ATTEMPT.rename("elsewhere")
    assert [process.wait(timeout=120) for process in job] == [143] * RANKS


@full
def test_ranks_that_cannot_connect_say_so_once_and_still_stop_together(start):
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make a network namespace")
    job = all_up(start(COUNTING, apart=[1, 4]))
    eventually(Path("job.out").read_text)
    (ATTEMPT / "warned").touch()
    assert_stopped_together(job)
    assert Path("job.out").read_text().count("so it checks the run folder") == 1
    assert "Connection refused" in (ATTEMPT / "unconnected").read_text()


@full
def test_a_caller_that_is_no_rank_does_not_take_a_ranks_place(start):
    start(COUNTING, 2, only=[0])
    eventually((ATTEMPT / "worker_0/news.json").exists)
    address = tuple(record(".", 0, "news.json")["at"])
    with socket.create_connection(address), socket.create_connection(address, 60) as mistaken:
        mistaken.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert mistaken.recv(1) == b""
        job = all_up(start(COUNTING, 2, only=[1]))
        eventually(psutil.Process(job[1].pid).net_connections)
        (ATTEMPT / "warned").touch()
        assert_stopped_together(job)


@full
def test_a_start_that_hangs_is_timed_by_rank_0_once_the_last_rank_has_got_there(start):
    code = "import os, time\nfrom hpcflow.worker.supervision import joining\nrank = int(os.environ['RANK'])\n"
    code += "time.sleep(8 * (rank == 10))\nprint('there')\njoining.begin('MPI')\ntime.sleep(600)"
    job = start(code, HPCFLOW_START_SECONDS=3)
    assert "failed" in states(job)
    assert output(10) == "there\n"
    assert "though all of them were waiting" in record(".", 0, "status.json")["cause"]


@pytest.mark.parametrize("ranks", [RANKS, pytest.param(75, marks=full)])
def test_the_ranks_of_distribute_merge_their_messages_and_take_turns_at_files(start, ranks):
    code = f"""{MEETING}
sizes = []
def add(values):
    sizes.append(len(values))
    return sum(values)
results = [all.agree("a sum", rank, add), all.same_everywhere("a", [1]), all.same_everywhere("b", rank == all.size - 1)]
deal = lambda _: {{one: Message("a part", blobs=[bytes([one])]) for one in range(all.size)}}
assert all.ask(Message("a part"), lambda messages: messages[0], deal).blobs == [bytes([rank])]
results.append(write("shared"))
assert write("on_node_", str(rank // 3)) == rank // 3 * 3
if rank in (1, all.size - 1):
    write(f"only_{{'ab'[rank > 1]}}")
results.append(all.agree("a sum", 1, add))
print(json.dumps([results, max(sizes), len(all._peers)]))
all.agree(END)
"""
    assert {process.wait(timeout=300) for process in start(code, ranks, supervised=False)} == {0}
    results, merged, sockets = zip(*(json.loads(output(rank)) for rank in range(ranks)), strict=True)
    assert list(results) == [[sum(range(ranks)), True, False, 0, ranks]] * ranks
    assert max(merged) == 9 and max(sockets) <= 9
    written = {path.name: path.read_text() for path in [Path("shared"), *Path().glob("on*")]}
    on_nodes = {f"on_node_{rank // 3}": f"{rank} " for rank in range(0, ranks, 3)}
    assert written == {"shared": "0 ", "only_a": "1 ", "only_b": f"{ranks - 1} ", **on_nodes}


@full
@pytest.mark.parametrize(
    ("mishap", "first", "cause"),
    [
        ("all.agree(END)", 0, "worker 0 has reached a step, but worker 10 has reached the script's end"),
        ("os._exit(3)", 10, "exit status 3"),
    ],
)
def test_a_rank_far_from_rank_0_that_strays_or_dies_is_named(start, mishap, first, cause):
    job = start(f"{MEETING}\nif rank == 10: {mishap}\nall.agree('a step')")
    assert states(job) <= {"failed", "stopped"}
    assert (ATTEMPT / "first_to_end").read_text() == f"{first}\n"
    assert cause in record(".", first, "status.json")["cause"]
