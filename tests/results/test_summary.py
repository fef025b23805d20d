import csv
import io
import time

import pytest
from support.fabricated import attempt, worker

import hpcflow


@pytest.fixture
def run(cli):
    return hpcflow.render("mnist", cluster="pitzer", nodes=2, out="run")


def test_a_finished_run_by_worker_epoch_and_run(run):
    folder = attempt(run)
    for rank in range(4):
        worker(folder, rank)
    by_worker = run.summary()
    assert by_worker["loss"].tolist() == [0.5, 1, 1.5, 2]
    assert by_worker.loc[3, ["host", "device", "state", "exit_code", "seconds"]].tolist() == [
        "p1",
        "GPU:1",
        "completed",
        0,
        30,
    ]
    assert run.summary("epoch")[["epoch", "loss", "examples_per_second"]].values.tolist() == [
        [1, 2.5, 400],
        [2, 1.25, 800],
    ]
    whole = run.summary("run").iloc[0]
    assert whole[["state", "workers", "examples_per_second", "peak_memory_mib"]].tolist() == ["completed", 4, 800, 503]
    assert whole["test_accuracy"] == pytest.approx(0.9)


def test_the_dead_the_absent_and_the_cut_short_each_get_a_row(run, cli):
    folder = attempt(run, first_to_end=1)
    with (worker(folder, 0, "running") / "metrics.jsonl").open("ab") as file:
        file.write(b'{"epoch": 3, "lo\xff')
    worker(folder, 1, "failed", exit_code=137, cause="killed by SIGKILL")
    (worker(folder, 3) / "status.json").write_text('{"state": "comp')
    rows = cli("summary", "--format", "json").json()
    assert [row["state"] for row in rows] == ["lost", "failed", "not_started", "unknown"]
    assert [row["exit_code"] for row in rows] == [None, 137, None, None]
    assert rows[0]["loss"] == 0.5
    assert "1 unreadable line" in rows[0]["note"]
    table = cli("summary", "101").stdout
    assert "failed at worker 1" in table
    assert "worker 1: killed by SIGKILL" in table
    assert "MNIST sample" in table


def test_a_worker_that_vanished_is_blamed_and_not_those_that_were_stopped(run):
    folder = attempt(run, first_to_end=0)
    for rank in range(4):
        worker(folder, rank, "running" if rank == 2 else "stopped")
    assert run.summary("run").loc[0, ["state", "failed_worker"]].tolist() == ["failed", 2]


@pytest.mark.parametrize("state", ["running", "failed"])
def test_a_rank_that_only_lost_its_peer_is_not_blamed_even_if_it_ended_first(run, state):
    folder = attempt(run, first_to_end=0)
    (worker(folder, 0, "failed") / "stderr").write_text("UnknownError: Horovod has been shut down.")
    for rank in (1, 2, 3):
        worker(folder, rank, state if rank == 3 else "stopped")
    assert run.summary("run").loc[0, "failed_worker"] == 3
    assert run.summary().loc[0, ["state", "note"]].tolist() == ["stopped", "it lost contact with worker 3"]


def test_a_job_that_exits_well_has_not_succeeded_unless_every_worker_says_so(run):
    worker(attempt(run), 0)
    assert run.state == "failed"


@pytest.mark.parametrize(("silence_seconds", "state"), [(5, "running"), (3600, "failed")])
def test_without_slurm_the_heartbeat_tells_the_living_from_the_dead(run, silence_seconds, state):
    folder = attempt(run, ended=False)
    for rank in range(4):
        worker(folder, rank, "running", updated=time.time() - silence_seconds)
    assert run.state == state


def test_a_resumed_run_shows_each_epoch_once(run):
    for number, epochs, resumed in [(1, (1, 2, 3), 0), (2, (3, 4), 2)]:
        folder = attempt(run, number)
        for rank in range(4):
            worker(folder, rank, epochs=epochs, resumed=resumed, loss=12 * number - rank)
    assert run.summary("epoch")[["epoch", "loss"]].values.tolist() == [[1, 12], [2, 6], [3, 8], [4, 6]]


def test_a_run_that_was_never_submitted_has_rows_that_say_so(run, cli):
    assert run.wait().state == "not_submitted"
    assert run.summary()["state"].tolist() == ["not_started"] * 4
    assert run.summary("epoch").empty
    assert [cli("summary", "--by", by).returncode for by in ("worker", "epoch", "run")] == [0, 0, 0]


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(run, cli):
    worker(attempt(run), 0, "failed", host="=cmd()", cause="[/bold] oops", loss=-4)
    row = next(csv.DictReader(io.StringIO(cli("summary", "--format", "csv").stdout)))
    assert (row["host"], row["loss"]) == ("'=cmd()", "-2.0")
    assert "[/bold] oops" in cli("summary").stdout


def test_a_diverged_loss_is_null_in_json(run, cli):
    worker(attempt(run), 0, loss=float("nan"))
    assert cli("summary", "--format", "json").json()[0]["loss"] is None


@pytest.mark.parametrize(("text", "said"), [("{", "is damaged"), ('{"format": 99}', "newer hpcflow")])
def test_a_plan_that_cannot_be_read_says_why(run, cli, text, said):
    (run.path / "plan.json").write_text(text)
    result = cli("summary", "run")
    assert result.returncode == 2
    assert said in result.stderr
