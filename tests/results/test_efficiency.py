import csv
import io
import json

import pytest
from support.fabricated import attempt, worker

import hpcflow


@pytest.fixture
def finished(cli):
    def make(minutes=9, cpu=0.5, gpu=0.9, rates=(100, 100, 100, 100), **options):
        run = hpcflow.render("mnist", cluster="pitzer", nodes=2, out="run", **({"time": "4h"} | options))
        (run.path / "submission.json").write_text(json.dumps({"job_id": "101", "time": 1000}))
        folder = attempt(run, started=4600, nodes=2, gpus_per_node=2)
        end = 4600 + 60 * minutes
        for rank, rate in enumerate(rates):
            use = {"cores": 20, "cpu_seconds": cpu * 20 * 60 * minutes, "gpu_utilisation": gpu}
            path = worker(folder, rank, started=4600, updated=end, ended=end, **use)
            (path / "metrics.jsonl").write_text(json.dumps({"examples_per_second": rate}))
        return run

    return make


def test_hours_cost_waiting_and_utilisation(finished, cli):
    row = finished(minutes=30, rates=(100, 100, 50, 100)).summary("run").iloc[0]
    assert row[["queue_seconds", "core_hours", "gpu_hours", "cpu_utilisation"]].tolist() == [3600, 40, 2, 0.5]
    assert (row["cost"], row["cost_unit"]) == (pytest.approx(40 * 0.003 + 2 * 0.09), "USD")
    assert row[["slowest_worker", "slowest_vs_median"]].tolist() == [2, 2]
    assert "Use: waited 1 hour, 40.00 core-hours, 2.00 GPU-hours, about 0.30 USD" in cli("summary").stdout


@pytest.mark.parametrize(
    ("figures", "advice"),
    [
        ({}, "used 9 minutes of 4 hours: ask for 15 minutes (--time 00:15:00)"),
        ({"minutes": 235}, "used 3.9 hours of 4 hours, which is close to the limit: ask for 6 hours"),
        ({"minutes": 150, "gpu": 0.2, "cpu": 0.95}, "the GPUs were busy 20% of the time: the input pipeline"),
        ({"minutes": 150, "gpu": 0.2}, "the GPUs were busy 20% of the time: try a larger batch"),
        ({"minutes": 150, "mem": "64G"}, "used about 1.0G of 64G on a node: ask for --mem 2G"),
        ({"minutes": 150, "rates": (100, 60, 100, 100)}, "worker 1 took 1.7 times as long as the median"),
    ],
)
def test_advice_follows_from_the_figures(finished, cli, figures, advice):
    finished(**figures)
    assert cli("summary").stdout.splitlines()[-1].startswith(f"Advice: {advice}")


def test_a_well_sized_job_gets_no_advice(finished):
    assert finished(minutes=150).summary("run")["advice"].isna().all()


def test_what_was_not_measured_is_missing(cli):
    run = hpcflow.render("mnist", out="run")
    worker(attempt(run, workers=1), 0)
    assert run.summary("run")[["cost", "gpu_utilisation", "queue_seconds", "slowest_worker"]].isna().all(axis=None)


@pytest.mark.parametrize("text", ["=1+1", " @SUM(A1)", "\t-2+3", "ok;=1+1", "ok\n+A1", '"=1'])
def test_no_cell_of_a_csv_is_a_formula_whatever_the_separator(cli, text):
    run = hpcflow.render("mnist", out="run")
    path = worker(attempt(run, workers=1), 0, state="failed", cause=text, host=text)
    (path / "metrics.jsonl").write_text(json.dumps({text: 1}))
    printed = cli("summary", "--format", "csv").stdout
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(printed), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(' \t"').startswith(tuple("=+-@"))]


def test_a_study_recommends_the_largest_size_that_pays(cli):
    assert "nothing was submitted" in cli("scale", "mnist", "--cluster", "owens", "-N", "8,1, 2,4", "--out", "s").stderr
    for run, nodes, rate in zip(hpcflow.open_run("s").runs, (1, 2, 4, 8), (100, 190, 320, 400), strict=True):
        folder = attempt(run, workers=nodes, started=10, nodes=nodes, gpus_per_node=1)
        for rank in range(nodes):
            lines = [{"epoch": 1, "examples_per_second": 1}, {"epoch": 2, "examples_per_second": rate / nodes}]
            (worker(folder, rank, cores=28) / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    rows = cli("scale", "s", "--format", "json").json()
    assert [row["efficiency"] for row in rows] == pytest.approx([1, 0.95, 0.8, 0.5])
    assert [row["recommended"] for row in rows] == [False, False, True, False]
    assert rows[3]["cost"] == pytest.approx(8 * rows[0]["cost"])
    assert "Recommended: 4 nodes with 4 workers. Its speed-up is 3.2, at 80%" in cli("scale", "s").stdout
    assert (run.path.parent / "scaling.png").read_bytes().startswith(b"\x89PNG")
    assert "Recommended: 4 nodes" in hpcflow.report("s").read_text()


@pytest.mark.parametrize("nodes", ["1", "1,x", "1,900", "0,1"])
def test_a_study_that_cannot_be_made_writes_nothing(cli, tmp_path, nodes):
    assert cli("scale", "mnist", "--cluster", "owens", "--nodes", nodes).returncode == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("device", "transport", "warned"),
    [("GPU:0", "MPI", True), ("GPU", "gRPC", True), ("GPU:0", "NCCL", False), ("pretend GPU:0", "MPI", False)],
)
def test_gpus_that_talk_through_host_memory_are_warned_of(finished, cli, device, transport, warned):
    run = finished(minutes=150)
    for folder in run.path.glob("attempt_1/worker_*"):
        (folder / "training.json").write_text(json.dumps({"device": device, "transport": transport}))
    assert run.summary("run").iloc[0]["transport"] == transport
    assert (f"through host memory, by {transport}" in cli("summary").stdout) == warned


def test_a_scripts_own_figure_called_transport_keeps_its_column(finished):
    run = finished()
    for folder in run.path.glob("attempt_1/worker_*"):
        (folder / "metrics.jsonl").write_text(json.dumps({"transport": 0.25}))
    assert run.summary("run").iloc[0]["transport"] == 0.25
