"""What Keras really prints and writes, against the history that it returns."""

import json
from pathlib import Path

import pytest

SCRIPT = """
import json, sys, time
import numpy as np
import tensorflow as tf
from tensorflow.keras import callbacks

tf.keras.utils.set_random_seed(0)
x = np.random.rand(640, 4).astype("float32")
y = (x.sum(axis=1) > 2).astype("float32")
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1, activation="sigmoid")])
model.compile(tf.keras.optimizers.SGD(0.5), "binary_crossentropy", metrics=["accuracy"])
chatty = [
    callbacks.ModelCheckpoint("best.weights.h5", save_weights_only=True, save_best_only=True, verbose=1),
    callbacks.EarlyStopping(min_delta=9, patience=2, verbose=1, restore_best_weights=True),
    callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.3)),
]
logs = {"csv": callbacks.CSVLogger, "events": callbacks.TensorBoard}
logs = [logs[sys.argv[1]]("log.csv")] if sys.argv[1] in logs else []
verbose = 2 if sys.argv[1] == "lines" else 1
fitted = model.fit(x, y, epochs=9, validation_data=(x[:99], y[:99]), callbacks=chatty + logs, verbose=verbose)
tested = model.evaluate(x[300:], y[300:], verbose=2)
json.dump({"history": fitted.history, "test": tested}, open("truth.json", "w"))
"""


@pytest.mark.parametrize(
    "kind", ["bars", *(pytest.param(one, marks=pytest.mark.full) for one in ("lines", "csv", "events"))]
)
def test_the_summary_has_the_figures_of_fit_and_of_evaluate(laptop, kind):
    Path("train.py").write_text(SCRIPT)
    laptop("hpcflow", "run", "train.py", "--out", "run", "--", kind)
    truth, epochs = json.loads(Path("truth.json").read_text()), laptop.summary("run", "epoch")
    assert [row["epoch"] for row in epochs] == [1, 2, 3]
    for name in ("loss", "accuracy", "val_loss", "val_accuracy"):
        assert [row[name] for row in epochs] == pytest.approx(truth["history"][name], abs=1e-4)
    (whole,) = laptop.summary("run", "run")
    assert [whole["test_loss"], whole["test_accuracy"]] == pytest.approx(truth["test"], abs=1e-4)
