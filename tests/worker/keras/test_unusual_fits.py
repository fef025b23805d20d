"""Models, callbacks and scripts that are not the textbook's."""

import shutil
import textwrap
from pathlib import Path

import pytest
from support import ROOT

import hpcflow

pytestmark = pytest.mark.usefixtures("laptop")
full = pytest.mark.full
BOTH_KERASES = pytest.mark.parametrize("stack", [{}, {"engine": "tf"}], ids=["keras2", "keras3"])
START = """
import os, signal, sys
import numpy as np, tensorflow as tf
keras = tf.keras
keras.utils.set_random_seed(0)
x = np.random.rand(40, 4).astype("float32")
y = x.sum(1, keepdims=True)

def dense(optimizer="adam"):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    return model

class Warn(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch
    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch, batch) == (2, 1) and sys.argv[1:] and os.environ["HPCFLOW_ATTEMPT"] == "attempt_1":
            os.kill(os.getpid(), signal.SIGUSR2)

def show(*things):
    print("RESULT", [np.asarray(one).tolist() for one in tf.nest.flatten(things)])
"""


def interrupted(code, **options):
    Path("train.py").write_text(START + textwrap.dedent(code))
    run = hpcflow.run("train.py", ["warn"], resumable=True, **options)
    assert "interrupted" in run.status()["workers"], run.logs(stderr=True)
    assert run.resume().wait().state == "completed", run.logs(stderr=True)
    return run


def result_of(run):
    (line,) = [line for line in run.logs().splitlines() if line.startswith("RESULT")]
    return line


def assert_as_if_undisturbed(code, **options):
    run = interrupted(code, **options)
    assert result_of(run) == result_of(hpcflow.run("train.py", **options))
    return run


@pytest.mark.parametrize("stack", [{}, pytest.param({"engine": "tf"}, marks=full)], ids=["keras2", "keras3"])
@pytest.mark.full
def test_both_optimizers_of_a_model_with_its_own_step_are_kept(stack):
    code = """
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = [keras.layers.Dense(1), keras.layers.Dense(1)]
            self.noise = tf.random.Generator.from_seed(1)
        def compile(self):
            super().compile()
            self.first, self._others = keras.optimizers.Adam(0.1), {"second": keras.optimizers.RMSprop(0.01)}
        def train_step(self, batch):
            for part, optimizer in zip(self.parts, [self.first, self._others["second"]]):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(tf.square(part(batch) - self.noise.normal([])))
                optimizer.apply_gradients(zip(tape.gradient(loss, part.trainable_weights), part.trainable_weights))
            return {"last": loss}
    model = Pair()
    for part in model.parts:
        part.build((None, 4))
    model.compile()
    history = model.fit(tf.data.Dataset.from_tensor_slices(x).batch(8), epochs=4, callbacks=[Warn()], verbose=0)
    show(model.get_weights(), model.first.iterations, model._others["second"].iterations, history.history)
    """
    assert assert_as_if_undisturbed(code, **stack).summary("epoch")["epoch"].tolist() == [1, 2, 3, 4]


@full
@BOTH_KERASES
def test_an_unbuilt_model_a_moving_average_a_schedule_and_a_callback_of_ones_own(stack):
    code = """
    class Cyclic(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.steps, self.draws = 0, []
        def on_train_batch_end(self, batch, logs=None):
            self.steps += 1
            self.draws.append(np.random.rand())
    model = keras.Sequential([keras.layers.Dense(3), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 30), use_ema=True), "mse")
    cyclic, backup = Cyclic(), keras.callbacks.BackupAndRestore(os.environ["HPCFLOW_RUN_DIR"] + "/backup")
    model.fit(x, y, 8, 2, 0, [cyclic])
    model.fit(x, y, 8, 4, 0, [cyclic, backup, Warn()])
    show(model.get_weights(), cyclic.steps, cyclic.draws)
    """
    run = assert_as_if_undisturbed(code, **stack)
    assert (run.path / "attempt_1/worker_0/stdout").read_text().count("Cyclic") == 1
    assert "Cyclic" not in run.logs()


@full
def test_a_script_that_skips_the_fits_it_has_finished_gets_the_right_checkpoint():
    code = """
    for fold in range(2):
        done = os.environ["HPCFLOW_RUN_DIR"] + f"/fold{fold}"
        if not os.path.exists(done):
            keras.utils.set_random_seed(fold)
            model = dense()
            model.fit(x[fold::2], y[fold::2], 4, 4, 0, [Warn()] * fold, shuffle=False)
            open(done, "w").close()
    show(model.get_weights())
    """
    assert_as_if_undisturbed(code)


@full
def test_a_fit_of_one_rank_alone_waits_for_no_other():
    code = """
    import horovod.tensorflow.keras as hvd
    hvd.init()
    alone = dense()
    if hvd.rank() == 0:
        alone.fit(x, y, 8, 2, 0)
    model = dense(hvd.DistributedOptimizer(keras.optimizers.Adam()))
    model.fit(x, y + hvd.rank(), 8, 4, 0, [hvd.callbacks.BroadcastGlobalVariablesCallback(0), Warn()], shuffle=False)
    show(model.get_weights())
    """
    assert_as_if_undisturbed(code, workers_per_node=2)


@full
def test_what_a_script_prints_still_reaches_the_summary():
    run = interrupted("dense().fit(x, y, 8, 4, 0, [Warn()]); print('Test accuracy: 0.5')")
    assert run.summary("run").loc[0, ["epoch", "test_accuracy"]].tolist() == [4, 0.5]


@full
@BOTH_KERASES
def test_passing_initial_epoch_loses_no_step_and_is_remarked_on(stack):
    code = """
    from hpcflow import worker
    model, ours = dense(), worker.keras_callback()
    model.fit(x, y, 8, 4, 0, [Warn(), ours], shuffle=False, initial_epoch=ours.initial_epoch)
    show(model.get_weights(), model.optimizer.iterations)
    """
    assert "leave initial_epoch out" in assert_as_if_undisturbed(code, **stack).logs()


@full
def test_a_missing_seed_is_named():
    Path("train.py").write_text(START.replace("keras.utils.set_random_seed(0)", "") + "dense().fit(x, y, verbose=0)")
    assert "TensorFlow has no seed" in hpcflow.run("train.py", resumable=True).logs()


@pytest.mark.parametrize(("keras", "stack"), [(2, {}), pytest.param(3, {"engine": "tf"}, marks=full)])
def test_a_checkpoint_of_the_first_release_goes_on(keras, stack):
    """It was written after two epochs of this script."""
    script = ROOT / "tests/release/format_1/keras/train.py"
    run = hpcflow.render(script, [4], **stack)
    (run.path / "checkpoints").mkdir()
    shutil.copy(script.with_name(f"keras{keras}.npz"), run.path / "checkpoints/keras-1.npz")
    hpcflow.run(run.path)
    assert run.summary("epoch")["epoch"].tolist() == [3, 4]
    assert "is from an older hpcflow" in run.logs()
    resumed, undisturbed = (one.summary("run").loc[0] for one in (run, hpcflow.run(script, [4], **stack)))
    assert (resumed["steps"], resumed["loss"]) == (20, pytest.approx(undisturbed["loss"], rel=1e-5))


def test_outside_a_run_the_workers_functions_do_nothing(laptop, worker_environment):
    code = """
import numpy as np, tensorflow as tf
from hpcflow import worker
model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
for checkpoint in (True, False):
    callbacks = [worker.keras_callback(checkpoint=checkpoint)]
    model.fit(np.ones((4, 1)), np.ones(4), 1, 2, 0, callbacks, validation_split=0.5)
worker.log(loss=1)
print(int(model.optimizer.iterations), worker.should_stop())
"""
    before = set(Path().rglob("*"))
    assert laptop.changed(PYTHONPATH=ROOT)(worker_environment / "bin/python", "-c", code).stdout == "8 False\n"
    assert set(Path().rglob("*")) == before
