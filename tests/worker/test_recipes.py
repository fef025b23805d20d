"""resnet50's settings, against those that Habana (1.14.0) and MLPerf (Training 1.0) publish."""

import itertools
import json
from pathlib import Path

import pytest

from hpcflow.worker.training import schedule
from hpcflow.worker.workloads.resnet50 import arguments
from hpcflow.worker.workloads.resnet50.__main__ import as_asked, settings_for


def settings(workers, words):
    return settings_for(arguments.parse(["--data", "imagenet", *words.split()]), workers)


@pytest.mark.parametrize(
    ("workers", "each", "published"),
    [
        (1, 256, (2.5, 3, 40, 0.9, 1e-4)),
        (8, 256, (9.5, 3, 40, 0.9, 1e-4)),
        (16, 256, (13, 7, 40, 0.9, 1e-4)),
        (128, 64, (17, 5, 42, 0.9, 1e-4)),
        (256, 128, (21.2, 16, 58, 0.94, 2e-5)),
        (416, 155, (26, 31, 90, 0.951807, 1e-4)),
    ],
)
def test_lars_gets_the_published_settings_for_the_batch_of_all_workers(workers, each, published):
    got = settings(workers, f"--optimizer lars --batch-size {each}")
    assert (got.learning_rate, got.warmup_epochs, got.epochs, got.momentum, got.weight_decay) == pytest.approx(
        published
    )


def test_between_the_published_batches_the_rate_and_the_epochs_only_grow():
    each = [settings(workers, "--optimizer lars") for workers in range(1, 2100, 7)]
    for smaller, larger in itertools.pairwise(each):
        assert smaller.learning_rate <= larger.learning_rate and smaller.epochs <= larger.epochs
    assert settings(4, "--optimizer lars --batch-size 256").learning_rate == pytest.approx(6.1, abs=0.02)
    assert settings(1, "--optimizer lars --batch-size 32").learning_rate == pytest.approx(0.658, abs=0.001)


def test_at_32_cards_the_rate_decays_over_43_epochs_as_habanas_does():
    got = settings(32, "--optimizer lars --batch-size 256")
    last = 1e-4 + (17 - 1e-4) * (1 - (42 - 5) / (43 - 5)) ** 2
    assert [schedule.learning_rate(got, 32, epochs) for epochs in (2.5, 5, 42)] == pytest.approx([8.5, 17, last])


def test_what_the_user_gives_wins_and_a_short_training_is_not_all_warm_up():
    got = settings(256, "--optimizer lars --batch-size 128 --lr 3 --weight-decay 0 --epochs 10")
    assert (got.learning_rate, got.weight_decay, got.epochs) == (3, 0, 10)
    assert got.warmup_epochs == pytest.approx(16 * 10 / 58)
    sgd = settings(8, "--epochs 10")
    assert (sgd.learning_rate, sgd.warmup_epochs) == (0.1, 2)


def test_a_checkpoint_keeps_the_name_that_the_first_release_gave_it():
    asked = as_asked(arguments.parse(["--data", "imagenet", "--optimizer", "lars", "--batch-size", "256"]))
    stored = (0, 256, None, 0, False, 0.9, "polynomial", None, "lars", 0.0001, 0.1, "fp32", 1, 0.0)
    assert repr(asked.identity()) == repr(stored)


def on_gaudi(cli, *words):
    result = cli("render", "resnet50", "--cluster", "gaudi", "--synthetic", "--out", "run", *words)
    plan = json.loads(Path("run/plan.json").read_text())
    words = " ".join(word for word in plan["arguments"] if word != "--synthetic")
    got = settings(plan["nodes"] * plan["workers_per_node"], words)
    return (round(got.learning_rate, 1), round(got.warmup_epochs, 1), got.epochs), result.stderr


@pytest.mark.parametrize(
    ("size", "expected", "warned"),
    [
        ("--gpus-per-node 1", (2.5, 3, 40), False),
        ("--gpus-per-node 2", (9.5, 3, 40), False),
        ("--gpus-per-node 4", (9.5, 3, 40), False),
        ("--nodes 1", (9.5, 3, 40), False),
        ("--nodes 2", (13, 7, 40), False),
        ("--nodes 3", (15.2, 5.8, 42), True),
        ("--nodes 4", (17, 5, 42), True),
        ("--nodes 16", (21.2, 16, 58), True),
    ],
)
def test_gaudi_gets_the_pinned_releases_recipe_for_its_cards(cli, size, expected, warned):
    got, said = on_gaudi(cli, *size.split())
    assert (got, "above 4,096" in said) == (expected, warned)


@pytest.mark.parametrize("batch", [["--batch-size", "64"], ["--batch-size=64"]])
def test_another_batch_size_does_not_keep_the_recipes_rate(cli, batch):
    got, said = on_gaudi(cli, "--nodes", "4", *batch)
    assert got == (9.5, 3, 40)
    assert "are tuned for --batch-size 256" in said


def test_sgd_is_warned_of_a_batch_that_it_is_known_to_fail_at(cli):
    said = on_gaudi(cli, "--nodes", "8", "--optimizer", "sgd", "--batch-size", "256")[1]
    assert "16,384, and SGD loses accuracy above 8,192" in said and "--batch-size 64" in said
