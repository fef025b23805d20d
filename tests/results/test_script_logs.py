"""The files that a script writes for itself."""

import math

import pytest
from support.fabricated import epochs, script, trained
from tensorboard.summary import Writer

from hpcflow.results.sources import MOST_NAMES


@pytest.fixture
def run(cli):
    return script()


def by_epoch(run, *names):
    return run.summary("epoch")[["epoch", *names]].values.tolist()


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("epoch,loss\r\n0,0.5\r\n1,0.25\r\n", 1),  # Keras's
        ("epoch,loss\r\n5,0.5\r\n6,0.25\r\n", 6),  # Keras's, from initial_epoch=5
        ("epoch,loss\r\n1,0.5\r\n2,0.25\r\n", 1),
        ("epoch,loss\n5,0.5\n6,0.25", 5),
        ("\ufeffMy results\n\nloss; Epoch\n0,5;1\n\n0,25;2\n", 1),
        ('"epoch"\t"loss"\t"note"\n1\t0.5\tok\n2\t0.25\tNA\n', 1),
    ],
)
def test_a_csv_log_keeps_its_epochs_and_only_one_that_counts_from_0_is_shifted(run, text, first):
    assert by_epoch(trained(run, **{"log.csv": text}), "loss") == [[first, 0.5], [first + 1, 0.25]]


def test_the_half_row_that_a_killed_script_leaves_is_not_read(run):
    assert by_epoch(trained(run, state="failed", **{"log.csv": "epoch,loss\n1,0.5\n2,0."}), "loss") == [[1, 0.5]]


def test_each_metric_comes_from_the_best_source_that_has_it(run):
    files = {"log.csv": "epoch;loss\r\n0;0.5\r\n", "stdout": "loss=9\nTest accuracy: 0.75\n"}
    trained(run, **files, **{"events.out.tfevents.1": "\x05" + "\0" * 11 + "\x7f" * 9})
    assert run.summary().loc[0, ["epoch", "loss", "test_accuracy"]].tolist() == [1, 0.5, 0.75]


def test_a_script_that_logs_for_itself_has_nothing_guessed(run):
    assert "seed" not in trained(run, epochs(loss=[1]), stdout="seed=3\n").summary()


def test_training_and_testing_are_told_apart_by_their_folders_or_files(run):
    trained(run, **{"train.csv": "epoch,mae\n1,0.5\n", "val.csv": "epoch,mae\n1,0.75\n"})
    for name, value in ("train", 1), ("test", 2):
        writer = Writer(str(run.path / "attempt_1/worker_0/collected/0" / name))
        writer.add_scalar("loss", value, 0)
        writer.close()
    assert run.summary().loc[0, ["loss", "test_loss", "mae", "val_mae", "step"]].tolist() == [1, 2, 0.5, 0.75, 0]


def test_two_trainings_in_one_script_are_not_spliced(run):
    frame = trained(run, epochs(loss=[9, 8, 7]) + epochs(loss=[5, 4])).summary("epoch")
    assert frame[["training", "epoch", "loss"]].values.tolist() == [
        [1, 1, 9],
        [1, 2, 8],
        [1, 3, 7],
        [2, 1, 5],
        [2, 2, 4],
    ]


@pytest.mark.parametrize(("again_from", "losses"), [(3, [9, 8, 3, 2]), (1, [3, 2])])
def test_a_script_with_checkpoints_of_its_own_keeps_the_epochs_that_it_went_on_from(run, again_from, losses):
    trained(run, epochs(loss=[9, 8, 7]), state="interrupted")
    trained(run, [{"epoch": again_from, "loss": 3}, {"epoch": again_from + 1, "loss": 2}], number=2)
    assert run.summary("epoch")["loss"].tolist() == losses


@pytest.mark.parametrize(("line", "rate"), [("Total img/sec on 2 GPU(s): 90.5", 90.5), ("90.5 images/sec", None)])
def test_a_printed_rate_is_that_of_the_run_only_if_it_says_so(run, line, rate):
    trained(run, None, None, stdout=line)
    (run.path / "attempt_1/worker_1/stdout").write_text(line)
    row = run.summary("run").iloc[0]
    assert row["examples_per_second"] == rate or (rate is None and math.isnan(row["examples_per_second"]))
    assert 90.5 in row.dropna().tolist()


def test_endless_names_are_cut_off_with_a_note(run):
    row = trained(run, stdout="".join(f"picture{n}=0.5\n" for n in range(2000))).summary("run").iloc[0]
    assert sum(name.startswith("picture") for name in row.index) == MOST_NAMES
    assert f"only the first {MOST_NAMES} names" in row["note"]


def test_logs_that_a_resumed_script_appends_to_are_no_second_training(run):
    rows = {
        "train.csv": ["epoch,loss", "1,0.5", "2,0.4", "3,0.3"],
        "val.csv": ["epoch,loss", "1,0.9", "2,0.8", "3,0.7"],
    }
    for number, resumed, done in [(1, 0, 2), (2, 2, 2), (3, 2, 3)]:  # The second is stopped within an epoch.
        trained(run, number=number, **{name: "\n".join(own[: done + 1]) + "\n" for name, own in rows.items()})
        record = f'{{"checkpoint": "c", "resumed_from_epoch": {resumed}}}'
        (run.path / f"attempt_{number}/worker_0/training.json").write_text(record)
    assert by_epoch(run, "loss", "val_loss") == [[1, 0.5, 0.9], [2, 0.4, 0.8], [3, 0.3, 0.7]]
