"""Random augmentation in a tf.data pipeline, whichever of TensorFlow's operations draws its numbers."""

import json
from pathlib import Path

import pytest
from support.distributing import STACKS

import hpcflow

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("laptop")]
SCRIPT = """
import json, os
import numpy as np, tensorflow as tf
from tensorflow import keras
DRAWS = {
    "normal": lambda: tf.random.normal([]),
    "truncated": lambda: tf.random.truncated_normal([]),
    "categorical": lambda: tf.reduce_sum(
        tf.cast(tf.random.categorical([[0.0] * 10], 7)[0], "float32") * 0.1 ** tf.range(7.0)
    ),
    "crop": lambda: tf.reduce_sum(
        tf.image.sample_distorted_bounding_box([5000, 5000, 3], [[[0.0, 0.0, 1.0, 1.0]]], seed=1)[2]
    ),
}
drawn = {}
for name, draw in DRAWS.items():
    for of_batches in (False, True):
        keras.utils.set_random_seed(0)
        seen = drawn[f"{name} of {'batches' if of_batches else 'examples'}"] = []

        class Watch(keras.layers.Layer):
            def call(self, x):
                tf.numpy_function(lambda rows, seen=seen: seen.extend(rows[:, 0].tolist()) or rows, [x], "float32")
                return x

        def augment(x, y):
            return x + draw(), y

        data = tf.data.Dataset.from_tensor_slices((np.zeros((32, 2), "float32"), np.ones((32, 1), "float32")))
        data = data.batch(8).map(augment) if of_batches else data.map(augment).batch(8)
        model = keras.Sequential([keras.Input((2,)), Watch(), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.001), "mse", jit_compile=False)
        model.fit(data, verbose=0)
json.dump(drawn, open(os.environ["HPCFLOW_OUTPUT_DIR"] + "/drawn.json", "w"))
"""


@pytest.mark.parametrize("stack", STACKS)
def test_seeded_workers_do_not_all_add_the_same_noise(stack):
    Path("train.py").write_text(SCRIPT)
    run = hpcflow.run("train.py", distribute=True, workers_per_node=2, out="run", **STACKS[stack])
    assert run.state == "completed", run.logs(stderr=True)
    first, second = (json.loads(Path(f"run/attempt_1/worker_{rank}/drawn.json").read_text()) for rank in (0, 1))
    assert len(first) == 8 and all(len(set(numbers)) >= 4 for numbers in first.values())
    assert [name for name in first if set(first[name]) & set(second[name])] == []
