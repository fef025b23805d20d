"""Keras under Horovod. With hpcflow's callback it also survives time limits and preemption.

hpcflow run examples/keras_horovod.py --workers-per-node 2 -- --epochs 5
"""

import argparse

import horovod.tensorflow.keras as hvd
import numpy as np
import tensorflow as tf
from shapes import load

from hpcflow import worker

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

hvd.init()
gpus = tf.config.experimental.list_physical_devices("GPU")
if gpus:
    tf.config.experimental.set_visible_devices(gpus[hvd.local_rank() % len(gpus)], "GPU")

points, labels = load(np.random.RandomState(hvd.rank()))
model = tf.keras.Sequential(
    [tf.keras.layers.Dense(32, activation="relu", input_shape=(2,)), tf.keras.layers.Dense(2, activation="softmax")]
)
optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.Adam(0.005 * hvd.size()))
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0), worker.keras_callback()]
model.fit(points, labels, 64, options.epochs, verbose=2 if hvd.rank() == 0 else 0, callbacks=callbacks)
if hvd.rank() == 0:
    model.save_weights(str(worker.output_dir() / "model.weights.h5"))
