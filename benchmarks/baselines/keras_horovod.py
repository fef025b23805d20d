"""Keras `fit` under Horovod, as Horovod's guide sets it up, with the model and schedule of `hpcflow run mnist`."""

import gzip
import sys
from pathlib import Path

import horovod.tensorflow.keras as hvd
import numpy as np
import tensorflow as tf
from tensorflow.keras import layers


def read(name: str, offset: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(Path(sys.argv[1], f"{name}-ubyte.gz").read_bytes()), "u1", offset=offset)


hvd.init()
epochs, mine = int(sys.argv[2]), slice(hvd.rank(), None, hvd.size())
images, labels = read("train-images-idx3", 16).reshape(-1, 28, 28, 1)[mine], read("train-labels-idx1", 8)[mine]
test = read("t10k-images-idx3", 16).reshape(-1, 28, 28, 1)[mine] / np.float32(255), read("t10k-labels-idx1", 8)[mine]
data = tf.data.Dataset.from_tensor_slices((images / np.float32(255), labels)).shuffle(len(labels)).batch(64).prefetch(2)
start = {"kernel_initializer": "lecun_normal"}
model = tf.keras.Sequential(
    [
        *(layers.Conv2D(16, 5, **start), layers.MaxPool2D(), layers.ReLU()),
        *(layers.Conv2D(32, 5, **start), layers.MaxPool2D(), layers.ReLU()),
        *(layers.Flatten(), layers.Dense(128, "relu", **start), layers.Dense(10, **start)),
    ]
)
steps, warm_up = epochs * len(data), int(min(1, 0.2 * epochs) * len(data))
rate = tf.keras.optimizers.schedules.CosineDecay(
    0.0, steps - warm_up, warmup_target=0.05 * hvd.size(), warmup_steps=warm_up
)
optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD(rate, momentum=0.9, global_clipnorm=2.0))
model.compile(optimizer, tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), ["accuracy"])
callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0), hvd.callbacks.MetricAverageCallback()]
history = model.fit(
    data, epochs=epochs, validation_data=test, validation_batch_size=500, callbacks=callbacks, verbose=0
)
if hvd.rank() == 0:
    print("accuracy", history.history["val_accuracy"][-1])
