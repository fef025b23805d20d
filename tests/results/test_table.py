"""No figure is lost to another of its name, or to being NaN."""

import csv
import io
import json
import math
from pathlib import Path

import pytest
from support.fabricated import attempt, epochs, script, trained

import hpcflow

NAN = math.nan


def test_a_setting_a_metric_and_a_column_of_one_name_are_all_kept(cli):
    sweep = script(grid={"loss": ["mse", "huber"], "lr": [0.1], "attempt": ["x"], "diverged": [7]})
    for run in sweep.runs:
        trained(run, epochs(loss=[0.5], lr=[0.01], attempt=[9], cost=[3], metric_cost=[4], state=[7], transport=[8]))
    row = cli("summary", "--by", "run", "--format", "json").json()[1]
    assert {name: row[name] for name in ("--loss", "lr", "--attempt", "diverged")} == {
        "--loss": "huber",
        "lr": 0.1,
        "--attempt": "x",
        "diverged": 7,
    }
    metrics = ("loss", "metric_lr", "metric_attempt", "metric_metric_cost", "metric_cost", "metric_state", "transport")
    assert [row[name] for name in metrics] == [0.5, 0.01, 9, 3, 4, 7, 8]
    ours = ("attempt", "cost", "state", "hpcflow_transport", "hpcflow_diverged")
    assert [row[name] for name in ours] == [1, None, "completed", "MPI", False]


@pytest.mark.parametrize("by", ["worker", "epoch", "run"])
def test_metrics_named_like_our_figures_are_shown_in_every_table(cli, by):
    trained(script(), stdout="Epoch 1 cost=0.4375 time=0.5625 seconds=0.6875 examples=1e30 data=0.8125\n")
    table = cli("summary", "--by", by).stdout
    assert [text for text in ("0.4375", "0.5625", "0.6875", "1e+30", "0.8125") if text not in table] == []


def test_programs_find_a_printed_training_loss_under_loss(cli):
    row = trained(script(), stdout="Step 1, Minibatch Loss= 2.5, Training Accuracy= 0.5\n").summary().iloc[0]
    assert row[["loss", "accuracy", "minibatch_loss"]].tolist() == [2.5, 0.5, 2.5]


def test_a_pools_results_may_be_text_or_lists_under_any_name(cli, monkeypatch):
    monkeypatch.setattr("hpcflow.lifecycle.submit.submit", lambda *_: None)
    Path("work.py").write_text("def process(path): pass\n")
    Path("inputs.txt").write_text("a\n")
    run = hpcflow.map("work.py", inputs="inputs.txt", out="run", wait=False)
    result = {"epoch": "Jurassic", "accuracy": "good", "cost": "3 EUR", "odds": [0.1, 0.9], "examples": 1.5}
    (folder := attempt(run, workers=1) / "worker_0").mkdir()
    (folder / "items.jsonl").write_text(json.dumps({"input": "a", "state": "done", "result": result}))
    assert cli("summary", "--by", "item", "--format", "json").json()[0].items() >= result.items()
    assert "[0.1, 0.9]" in cli("summary", "--by", "item").stdout


def test_a_diverged_run_is_marked_and_its_nan_is_told_from_what_is_missing(cli):
    run = trained(script(), epochs(loss=[0.5, NAN, NAN], norm=[1, 2, math.inf]))
    assert run.summary("epoch")["diverged"].tolist() == [False, True, True]
    row = cli("summary", "--by", "run", "--format", "json").json()[0]
    assert (row["state"], row["loss"], row["diverged"], row["not_finite"]) == (
        "completed",
        None,
        True,
        "loss=nan, norm=inf",
    )
    row = next(csv.DictReader(io.StringIO(cli("summary", "--format", "csv").stdout)))
    assert (row["loss"], row["norm"], row["accuracy"]) == ("NaN", "inf", "")
    assert "loss is NaN from epoch 2" in cli("summary").stdout
    found = hpcflow.why(run)
    assert (found.cause, found.worker, cli("why").returncode) == ("loss-diverged", None, 1)
    assert "loss is NaN from epoch 2, though the job completed" in found.message


@pytest.mark.parametrize(
    ("metrics", "diverged"),
    [
        ({"loss": [1, math.inf, 0.5]}, False),  # Mixed precision skips such a step.
        ({"loss": [1, 0.5], "precision": [1, NAN], "best_loss": [math.inf] * 2, "loss_scale": [1, math.inf]}, False),
        ({"loss": [1, 0.5], "val_loss": [NAN, NAN]}, False),
        ({"loss": [1, 0.5], "val_loss": [1, NAN]}, True),
        ({"cost": [NAN]}, True),
    ],
)
def test_only_a_loss_that_stays_lost_is_divergence(cli, metrics, diverged):
    assert trained(script(), epochs(**metrics)).summary("run").loc[0, "diverged"] == diverged


def test_why_names_the_worker_and_the_point_that_diverged(cli):
    sweep = script(grid={"lr": [1, 2]})
    trained(sweep.runs[0], epochs(loss=[1]))
    trained(sweep.runs[1], epochs(loss=[1]), [{"step": 70, "loss": math.inf}])
    found = hpcflow.why(sweep)
    assert (found.cause, found.worker) == ("loss-diverged", 1)
    assert found.message.startswith(
        "1 of 2 points diverged; in point_1, the training diverged: loss is infinite from step 70"
    )


def test_a_crash_keeps_its_own_cause_and_mentions_the_divergence(cli):
    found = hpcflow.why(trained(script(), epochs(loss=[NAN]), state="failed", stderr="ValueError: Input has NaN\n"))
    assert (found.cause, "Also, the training diverged" in found.message) == ("python-exception", True)
