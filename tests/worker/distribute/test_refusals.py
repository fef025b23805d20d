"""What reading the script does not show is refused before the first step, or said."""

from pathlib import Path

import numpy as np
import pytest
from support.projects import notebook

import hpcflow

full = pytest.mark.full
START = """
import os, time
import numpy as np, tensorflow as tf
from tensorflow import keras
rank = int(os.environ["RANK"])
x = np.random.rand(64, 4).astype("float32")
def made(kind=keras.Model, loss="mse"):
    inputs = keras.Input((4,))
    model = kind(inputs, keras.layers.Dense(4)(inputs))
    model.compile("sgd", loss)
    return model
"""
PER_EXAMPLE = """
def kind(each):
    class Private(keras.Model):
        def train_step(self, data):
            def clipped(row):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(self(row[None]) ** 2)
                return tf.clip_by_norm(tape.gradient(loss, self.weights[1]), 0.1)
            self.optimizer.apply_gradients([(tf.reduce_mean(each(clipped, data[0]), 0), self.weights[1])])
            return {}
    return Private
"""
REFUSED = {
    "has its own training loop": """
model = made()
try:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x))
    model.optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
except Exception:
    pass
model.fit(x, x)
""",
    "takes no gradient with tf.GradientTape": """
class Hebbian(keras.Model):
    def train_step(self, data):
        self.weights[1].assign_add(tf.reduce_mean(data, 0))
        return {}
made(Hebbian).fit(x)
""",
    "only under a condition on its batch": """
class Picky(keras.Model):
    def train_step(self, data):
        if tf.reduce_mean(data[0]) > 0.5:
            super().train_step(data)
        return {}
made(Picky).fit(x, x)
""",
    "a gradient of the weights for each example": f"{PER_EXAMPLE}made(kind(tf.vectorized_map)).fit(x, x)",
    "in a loop whose length depends on its batch": f"{PER_EXAMPLE}made(kind(tf.map_fn)).fit(x, x)",
    "have 7 and 8 rows": "made().fit(tf.data.Dataset.from_tensors((x[:8], x[:7])))",
    "is stateful": """
settings = {"stateful": True}
model = keras.Sequential([keras.Input((4, 1), batch_size=32), keras.layers.SimpleRNN(1, **settings)])
model.compile("sgd", "mse")
model.fit(x[..., None], x[:, 0])
""",
    "under a MirroredStrategy already": "with tf.distribute.MirroredStrategy().scope():\n    made().fit(x, x)",
    "worker 1 has reached the script's end": "if rank == 0:\n    made().fit(x, x)",
    "inputs differ in length": "made().fit(x[: 64 - 32 * rank], x[: 64 - 32 * rank])",
    "have drifted apart": """
model = made()
model.optimizer.learning_rate = 0.1
set_rate = keras.callbacks.LearningRateScheduler(lambda _: 0.1 + rank)
model.fit(x, x, batch_size=8, epochs=99, callbacks=[set_rate])
""",
}


@pytest.fixture
def distributed(laptop, worker_environment):
    def run(text, name="train.py"):
        Path(name).write_text(text)
        return hpcflow.run(name, distribute=True, workers_per_node=2, venv=str(worker_environment))

    return run


@pytest.mark.parametrize(
    "reason", [pytest.param(one, marks=[full] if place else []) for place, one in enumerate(REFUSED)]
)
def test_it_is_refused_with_the_reason(distributed, reason):
    run = distributed(START + REFUSED[reason])
    found = hpcflow.why(run.path)
    assert (run.state, found.cause) == ("failed", "refused") and reason in found.message and found.fix
    assert "Traceback" not in run.logs(stderr=True) and len(run.summary("epoch")) <= ("drifted" in reason)


@full
def test_a_worker_that_fails_by_itself_is_the_one_that_is_blamed(distributed):
    found = hpcflow.why(distributed(f"{START}\nassert rank == 0, 'a bad file'\nmade().fit(x, x)").path)
    assert (found.cause, found.worker) == ("python-exception", 1) and "a bad file" in str(found)


@full
def test_losses_that_join_a_batchs_examples_are_named(distributed):
    run = distributed(f"""{START}
made(loss=lambda y, z: tf.reduce_logsumexp(tf.matmul(y, z, transpose_b=True), 1)).fit(x, x)
made(loss=lambda y, z: tf.reduce_max(tf.abs(y - z))).fit(x, x)
made(loss=lambda y, z: tf.reduce_max(tf.abs(y - z), 1)).fit(x, x)
""")
    said = [line for line in run.logs().splitlines() if line.startswith("warning: this loss")]
    assert run.state == "completed" and len(said) == 2
    assert "compares each example with the others" in said[0] and "takes a Max over its batch" in said[1]


@full
def test_a_callback_that_stops_by_one_workers_clock_stops_them_all(distributed):
    run = distributed(f"""{START}
class Budget(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        self.model.stop_training = rank == 1 and batch == 2
model = made()
model.fit(x, x, batch_size=8, epochs=5, callbacks=[Budget()], verbose=0)
print(int(model.optimizer.iterations))
""")
    assert [run.logs(worker=rank).split()[-1] for rank in range(2)] == ["3", "3"]


@full
def test_a_script_with_no_seed_sees_each_example_once_in_a_new_order(distributed):
    run = distributed(f"""{START}
from hpcflow import worker
seen = []
class Spy(keras.Model):
    def train_step(self, data):
        tf.numpy_function(lambda rows: seen.extend(rows[:, 0].astype(int).tolist()) or 0, [data[0]], "int64")
        return super().train_step(data)
rows = np.random.default_rng().permutation(100)[:64, None].repeat(4, 1).astype("float32")
made(Spy).fit(rows, x, batch_size=16, epochs=2, verbose=0)
data = tf.data.Dataset.from_tensor_slices((tf.random.shuffle(rows), x))
made(Spy).fit(data.shuffle(64).batch(16), epochs=2, verbose=0)
np.save(worker.output_dir() / "seen.npy", seen)
""")
    epochs = np.hstack([np.load(path).reshape(4, 32) for path in sorted(run.path.glob("attempt_1/*/seen.npy"))])
    assert [len(set(epoch)) for epoch in epochs] == [64] * 4 and len(set(epochs.flat)) == 64
    assert len({tuple(epoch) for epoch in epochs}) == 4 and "different batches" not in run.logs()


@full
def test_a_notebook_is_distributed_too(laptop):
    Path("train.ipynb").write_text(
        notebook(START, "!echo once >> said.txt", "print(made().fit(x, x, verbose=0).history)")
    )
    run = hpcflow.run("train.ipynb", distribute=True, workers_per_node=2)
    assert run.state == "completed", run.logs(stderr=True)
    assert len({run.logs(worker=rank).splitlines()[-1] for rank in range(2)}) == 1
    assert Path("said.txt").read_text() == "once\n"
