"""A Keras script for one GPU, and with `horovod` the same as Horovod's guide would have it. It prints its examples/s.

one_gpu.py MNIST_FOLDER cnn|dense [horovod]
"""

import gzip
import importlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.keras import layers

BATCH, EXAMPLES, EPOCHS = 128, 6_400, 6


def read(name: str, offset: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(Path(sys.argv[1], f"{name}-ubyte.gz").read_bytes()), "u1", offset=offset)


class Clock(tf.keras.callbacks.Callback):
    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self.started = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        seconds.append(time.monotonic() - self.started)


images = read("train-images-idx3", 16).reshape(-1, 28, 28, 1)[:EXAMPLES] / np.float32(255)
labels = read("train-labels-idx1", 8)[:EXAMPLES]
bodies = {
    "cnn": lambda: [
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPool2D(),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPool2D(),
        layers.Flatten(),
        layers.Dense(128, "relu"),
    ],
    "dense": lambda: [layers.Flatten(), layers.Dense(1024, "relu"), layers.Dense(1024, "relu")],
}
model = tf.keras.Sequential([tf.keras.Input((28, 28, 1)), *bodies[sys.argv[2]](), layers.Dense(10, "softmax")])
optimizer, callbacks, batch, seconds, rank = tf.keras.optimizers.Adam(), [Clock()], BATCH, [], 0
if "horovod" in sys.argv:
    hvd = importlib.import_module(f"{sys.argv[3]}.tensorflow.keras")
    hvd.init()
    rank, batch, optimizer = hvd.rank(), BATCH // hvd.size(), hvd.DistributedOptimizer(optimizer)
    images, labels = images[rank :: hvd.size()], labels[rank :: hvd.size()]
    callbacks += [hvd.callbacks.BroadcastGlobalVariablesCallback(0), hvd.callbacks.MetricAverageCallback()]
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(images, labels, batch_size=batch, epochs=EPOCHS, callbacks=callbacks, verbose=0).history
assert history["accuracy"][-1] > 0.9, "it has not learnt, so its speed does not count"
print(EXAMPLES / statistics.median(seconds[1:]))  # The first epoch also builds the graph.
