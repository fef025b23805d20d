"""A run whose workers have drifted apart says so, and `why` names the likely cause."""

import math
from pathlib import Path

import pytest

import hpcflow
from hpcflow.worker.format import replicas

full = pytest.mark.full
HOROVOD = """
import sys, time
import numpy as np, tensorflow as tf
import horovod.tensorflow.keras as hvd
hvd.init()
tf.keras.utils.set_random_seed(0 if "seeded" in sys.argv else hvd.rank())
x = np.random.RandomState(hvd.rank()).randn(64, 4).astype("float32")
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(3, "softmax")])
optimizer = tf.keras.optimizers.Adam(1e-4)
optimizer = hvd.DistributedOptimizer(optimizer) if "wrapped" in sys.argv else optimizer
model.compile(optimizer, "sparse_categorical_crossentropy")
callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0)] if "broadcast" in sys.argv else []
model.fit(x, x[:, :3].argmax(1), batch_size=8, epochs=2, verbose=0, callbacks=callbacks)
if hvd.rank() == 0:
    time.sleep(2)
    alone = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(3)])
    alone.compile("sgd", "mse")
    alone.fit(x, x[:, :3], verbose=0)
"""
OWN_LOOP = """
import sys
import horovod.tensorflow as hvd, tensorflow as tf
hvd.init()
weight, optimizer = tf.Variable([1.0, 2.0]), tf.keras.optimizers.SGD(0.01)
@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(weight - hvd.rank()))
    tape = hvd.DistributedGradientTape(tape) if "wrapped" in sys.argv else tape
    optimizer.apply_gradients(zip(tape.gradient(loss, [weight]), [weight]))
for _ in range(5):
    step()
"""
STRATEGY = """
import contextlib, sys
import numpy as np, tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope() if "within" in sys.argv else contextlib.nullcontext():
    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
model.fit(np.ones((64, 4)), np.ones(64), batch_size=8, verbose=0)
"""


def trained(text, words, **options):
    Path("train.py").write_text(text)
    run = hpcflow.run("train.py", words.split(), workers_per_node=2, **options)
    assert run.state == "completed", run.logs(stderr=True)
    return run


def assert_drifted(run, cause):
    found = hpcflow.why(run.path)
    assert (found.cause, found.worker) == ("replicas-drifted", 1) and cause in found.message and found.fix
    assert run.summary("run")["note"].iloc[0].startswith(found.message)


def test_a_script_that_forgot_to_wrap_its_optimizer_is_told_while_it_runs(laptop):
    run = trained(HOROVOD, "broadcast")
    assert_drifted(run, "the optimizer is not wrapped")
    assert "warning: the workers' weights have drifted apart" in run.logs()


@full
def test_horovods_optimizer_on_keras_3_is_caught(laptop):
    run = trained(HOROVOD, "wrapped seeded", tensorflow="2.22", env={"TF_USE_LEGACY_KERAS": 0})
    assert_drifted(run, "does not average the gradients on Keras 3")


@full
@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [(HOROVOD, "wrapped", "never broadcast"), (OWN_LOOP, "", "not wrapped"), (STRATEGY, "", "not built under")],
    ids=["no broadcast", "own loop", "outside the scope"],
)
def test_other_causes_are_named(laptop, text, words, cause):
    assert_drifted(trained(text, words, tensorflow="2.15.1"), cause)


@full
@pytest.mark.parametrize(
    ("text", "words"), [(HOROVOD, "wrapped broadcast"), (OWN_LOOP, "wrapped"), (STRATEGY, "within")], ids=list("abc")
)
def test_a_sound_training_is_checked_and_left_in_peace(laptop, text, words):
    run = trained(text, words, tensorflow="2.15.1")
    assert hpcflow.why(run.path).cause == "none" and "drifted" not in run.logs()
    assert all('"end"' in path.read_text() for path in run.path.glob("attempt_1/worker_*/training.json"))


def facts(**moments):
    return {"replicas": [{"training": "fit 1", "signs": [], **{name: [value] for name, value in moments.items()}}]}


@pytest.mark.parametrize(
    ("first", "second", "drifted"),
    [
        (facts(early=1.0, end=2.0), facts(early=1.0, end=2.000001), False),
        (facts(early=1.0, end=2.0), facts(early=1.0, end=2.01), True),
        (facts(early=1.0), facts(early=1.5), True),
        (facts(early=1.0, end=2.0), facts(early=1.5, end=2.0), False),  # It broadcast late.
        (facts(end=math.nan), facts(end=math.nan), False),
        (facts(end=1.0), facts(end=math.nan), True),
        (facts(end=1.0), {}, False),
        (facts(end=1.0), {"replicas": "damaged"}, False),
    ],
)
def test_rounding_and_what_is_unknown_are_no_drift(first, second, drifted):
    assert bool(replicas.drift([first, second])) == drifted
