"""A Keras training that is interrupted ends exactly as one that was not, on real TensorFlow and Horovod."""

import json
import random

import pytest
from support import SUPPORT

import hpcflow

pytestmark = pytest.mark.usefixtures("laptop")
full = pytest.mark.full
SCRIPT = SUPPORT / "keras_training.py"
STEPS = 12  # of an epoch
STACKS = {"2.15": {}, "2.22": {"engine": "tf"}}
SETTINGS = [("2.15", 1, "nothing"), ("2.15", 2, "horovod"), ("2.22", 1, "nothing"), ("2.22", 2, "nothing")]
WITH_STRATEGY = {"2.15": {"engine": "tf", "tensorflow": "2.15.1"}, "2.22": {"engine": "tf"}}


def to_the_end(words, out, **options):
    run = hpcflow.run(SCRIPT, words, out=out, **options)
    while run.state != "completed":
        assert run.status()["reason"].startswith(("it saved", "killed by SIGKILL")), run.logs(stderr=True)
        assert run.status()["attempt"] < 12
        run.resume().wait()
    return run


def results(run):
    return [json.loads(path.read_text()) for path in sorted(run.path.glob("out/result-*.json"))]


def said(run):
    return "".join(path.read_text() for path in sorted(run.path.glob("attempt_*/worker_*/stdout")))


def both(words, stops, **options):
    """The undisturbed run has nothing of hpcflow's in its fit. `stops` makes a list from its number of steps."""
    plain = to_the_end([word for word in words if word != "--callback"], "plain", **options)
    chosen = stops(results(plain)[0]["steps"])
    stopped = to_the_end(
        [*words, "--stops", ",".join(map(str, chosen))], "stopped", resumable="--callback" not in words, **options
    )
    assert all(list(stopped.path.glob(f"out/{stop}-?")) for stop in chosen), "an interruption did not happen"
    assert stopped.status()["attempt"] > 1
    return plain, stopped


def seeded(seed):
    return lambda steps: [1, *random.Random(seed).sample(range(2, steps), 2), "saving-3", "killed-5", steps]


def within_the_last_epoch_but_one(steps):
    return [steps - STEPS - 5]


def twice(steps):
    return [STEPS + 5, 4 * STEPS]


@pytest.mark.parametrize(
    ("tensorflow", "workers", "through", "data", "how_often"),
    [
        ("2.15", 2, "horovod", "dataset", "once"),
        pytest.param("2.22", 1, "nothing", "dataset", "once", marks=full),
        *(pytest.param(*setting, data, "often", marks=full) for setting in SETTINGS for data in ("arrays", "dataset")),
    ],
)
def test_interrupted_equals_uninterrupted(tensorflow, workers, through, data, how_often):
    words = ["--through", through, "--input", data]
    stops = seeded(f"{tensorflow} {workers} {data}") if how_often == "often" else within_the_last_epoch_but_one
    plain, stopped = both(words, stops, workers_per_node=workers, **STACKS[tensorflow])
    assert results(stopped) == results(plain)
    (history,) = results(plain)[0]["histories"]
    # Every callback had something to keep: it stopped early, went back to an earlier epoch, and halved the rate.
    assert 3 < len(history["epoch"]) < 9
    assert results(plain)[0]["rate"] < 0.015 * 0.95 ** len(history["epoch"]) * 0.7
    assert stopped.summary("epoch")["epoch"].tolist() == [epoch + 1 for epoch in history["epoch"]]
    assert said(stopped).count("warning:") == said(stopped).count("LambdaCallback") == 1


@full
@pytest.mark.parametrize("tensorflow", STACKS)
@pytest.mark.parametrize(
    "words",
    [
        "--input unknown-length --callback",
        "--input repeated --steps-per-execution 4",
        "--input sequence",
        "--input generator --mixed",
        "--input dataset --twice --append --epochs 3",
        "--twice --callback --patience 0",
    ],
)
def test_it_holds_for_every_kind_of_input_and_for_a_second_fit(tensorflow, words):
    plain, stopped = both(
        words.split(), lambda steps: [STEPS + 4, steps - 2][: 1 + ("twice" in words)], **STACKS[tensorflow]
    )
    assert results(stopped) == results(plain)


@full
@pytest.mark.parametrize("tensorflow", WITH_STRATEGY)
@pytest.mark.parametrize("data", ["arrays", "dataset"])
def test_it_holds_for_two_workers_under_a_strategy(tensorflow, data):
    words = ["--through", "strategy", "--input", data]
    plain, stopped = both(words, seeded(f"{tensorflow} {data}"), workers_per_node=2, **WITH_STRATEGY[tensorflow])
    assert results(stopped) == results(plain)


@full
@pytest.mark.parametrize(
    ("tensorflow", "words", "kept"), [("2.22", [], True), ("2.15", ["--generators"], True), ("2.15", [], False)]
)
def test_dropout_is_kept_where_it_can_be_and_named_once_where_not(tensorflow, words, kept):
    plain, stopped = both(["--dropout", *words], twice, **STACKS[tensorflow])
    assert (results(stopped) == results(plain)) == kept
    assert said(stopped).count("Dropout uses tf.random") == (not kept)


@full
@pytest.mark.parametrize("tensorflow", STACKS)
@pytest.mark.parametrize("data", ["dataset", "repeated"])
def test_a_pipeline_that_is_slow_to_read_again_is_saved_instead(tensorflow, data):
    plain, stopped = both(["--impatient", "--input", data], lambda _: [9, 2 * STEPS + 7], **STACKS[tensorflow])
    assert list(stopped.path.glob("checkpoints/*/input-0-*/state.index"))
    assert results(stopped) == results(plain)
    assert "would take too long" in said(stopped)


@full
def test_a_fit_goes_on_with_another_number_of_workers():
    run = hpcflow.run(SCRIPT, ["--through", "horovod", "--stops", STEPS + 5, "--epochs", 3], resumable=True)
    assert run.resume(workers_per_node=2).wait().state == "completed"
    first, second = results(run)
    assert (first["steps"], first["optimizer"]) == (3 * STEPS, second["optimizer"])
    assert "the workers or the steps of an epoch have changed" in said(run)
