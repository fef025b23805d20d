"""A script that calls fit(epochs=1) in a loop. Keras prints no heading for it, so its bar is like that of evaluate."""

import json

import pytest
from support.fabricated import script, trained

from hpcflow.results import metrics, ranking
from hpcflow.runs.folder import RunFolder


@pytest.fixture
def run(cli):
    return script()


def bar(steps, loss, more=""):
    return f"{steps}/{steps} [======] - 6s 12ms/step - loss: {loss:.4f}{more}\n"


def fits(*losses, epoch=1):
    return [{"epoch": epoch, "loss": loss, "epoch_seconds": 1, "logged by": "fit"} for loss in losses]


def rows(run):
    return run.summary("epoch")[["training", "epoch", "loss"]].values.tolist()


def whole(run):
    return run.summary("run").iloc[0]


@pytest.mark.parametrize(
    ("logged", "files"),
    [
        ([fits(0.5, 0.25)], {}),
        ([[{"epoch": 1, "loss": loss, "epoch_seconds": 1} for loss in (0.5, 0.25)]], {}),  # keras_callback()
        ([], {"log.csv": "epoch,loss\r\n0,0.5\r\n0,0.25\r\n"}),
        ([], {"stdout": f"Epoch 1/1\n{bar(9, 0.5)}Epoch 1/1\n{bar(9, 0.25)}"}),
        ([], {"stdout": bar(9, 0.5, " - val_loss: 0.7") + bar(9, 0.25, " - val_loss: 0.6")}),
    ],
)
def test_each_call_has_its_row(run, logged, files):
    assert rows(trained(run, *logged, **files)) == [[1, 1, 0.5], [2, 1, 0.25]]


def test_a_short_fit_does_not_replace_the_last_epoch_of_a_longer_one(run):
    first, second, third = (bar(9, loss, " - val_loss: 0.7") for loss in (0.75, 0.5, 0.25))
    trained(run, stdout=f"Epoch 1/2\n{first}Epoch 2/2\n{second}{third}")
    assert rows(run) == [[1, 1, 0.75], [1, 2, 0.5], [2, 1, 0.25]]


def test_the_loop_continues_in_a_later_attempt(run):
    for number, logged in enumerate([fits(0.75, 0.5), fits(0.25)], 1):
        facts = json.dumps({"checkpoint": "fit-1.npz", "resumed_from_epoch": number - 1})
        trained(run, logged, number=number, **{"training.json": facts})
    assert rows(run) == [[1, 1, 0.75], [2, 1, 0.5], [3, 1, 0.25]]


def test_a_loss_for_each_batch_is_still_one_training(run):
    trained(run, **{"log.csv": "epoch,loss\r\n0,0.75\r\n0,0.5\r\n1,0.25\r\n"})
    assert "training" not in run.summary("epoch")


def test_a_bar_that_distribute_has_recorded_is_no_test(run):
    trained(run, fits(0.51234, 0.25), stdout=bar(253, 0.51234) + bar(63, 0.75) + bar(253, 0.25))
    assert whole(run)[["loss", "test_loss"]].tolist() == [0.25, 0.75]
    assert "bar1_loss" not in whole(run)


def test_bars_that_may_be_of_either_are_kept_apart_and_the_summary_says_so(run):
    trained(run, stdout=bar(253, 0.5) + bar(63, 0.75) + bar(253, 0.25))
    row = whole(run)
    assert row[["bar1_loss", "bar2_loss"]].tolist() == [0.25, 0.75]
    assert "cannot tell" in row["note"]


def test_evaluate_after_a_silent_fit_keeps_its_released_name(run):
    trained(run, stdout=bar(63, 0.75))
    assert whole(run)["test_loss"] == 0.75
    assert "cannot tell" in whole(run)["note"]
    assert ranking.likeliest_metric(metrics.of_runs([RunFolder(run.path)])) == "test_loss"


def test_a_last_short_fit_on_the_training_data_is_no_test(run):
    trained(run, stdout=f"Epoch 2/2\n{bar(253, 0.5)}{bar(63, 0.75)}{bar(253, 0.25)}")
    assert whole(run)[["loss", "test_loss", "bar1_loss"]].tolist() == [0.5, 0.75, 0.25]


def test_a_short_fit_that_was_interrupted_is_no_test(run):
    trained(run, fits(0.5), stdout=bar(253, 0.5) + bar(63, 0.75) + " 7/253 [>...] - ETA: 2s - loss: 0.2500")
    assert whole(run)[["test_loss", "bar1_loss"]].tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("logged", "files"),
    [
        ([fits(0.5) + fits(0.25, epoch=2)], {"stdout": bar(63, 0.75)}),
        ([], {"log.csv": "epoch,loss\r\n0,0.5\r\n1,0.25\r\n", "stdout": bar(63, 0.75)}),
        ([], {"stdout": "hpcflow: this fit has finished already\n" + bar(63, 0.75)}),
        ([], {"stdout": "90/90 [===] - 0s 30us/sample - loss: 0.7500\n"}),
    ],
)
def test_a_bar_is_a_test_if_no_short_fit_can_have_drawn_it(run, logged, files):
    assert whole(trained(run, *logged, **files))["test_loss"] == 0.75
