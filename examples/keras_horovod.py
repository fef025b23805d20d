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
if tf.__version__.startswith("1."):
    own_gpu = tf.GPUOptions(visible_device_list=str(hvd.local_rank()))
    tf.keras.backend.set_session(tf.Session(config=tf.ConfigProto(gpu_options=own_gpu)))
else:
    gpus = tf.config.experimental.list_physical_devices("GPU")
    tf.config.experimental.set_visible_devices(gpus[hvd.local_rank() : hvd.local_rank() + 1], "GPU")

points, labels = load(np.random.RandomState(hvd.rank()))
model = tf.keras.Sequential(
    [tf.keras.layers.Dense(32, activation="relu", input_shape=(2,)), tf.keras.layers.Dense(2, activation="softmax")]
)
optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.Adam(0.005 * hvd.size()))
# TensorFlow 2.0 and 2.1 would otherwise take the gradients behind Horovod's back.
old = {"experimental_run_tf_function": False} if tf.__version__.startswith(("2.0.", "2.1.")) else {}
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **old)
survive = worker.keras_callback()
first_epoch = survive.initial_epoch if tf.__version__.startswith("1.") else 0  # Later releases need no help.
model.fit(
    points,
    labels,
    batch_size=64,
    epochs=options.epochs,
    initial_epoch=first_epoch,
    verbose=2 if hvd.rank() == 0 else 0,
    callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0), survive],
)
if hvd.rank() == 0:
    np.savez(str(worker.output_dir() / "weights.npz"), *model.get_weights())
