"""Plain Keras on one worker. It knows nothing of hpcflow, and the summary reads what Keras prints.

hpcflow run examples/keras_plain.py -- --epochs 5 --lr 0.01
"""

import argparse

import numpy as np
import tensorflow as tf
from shapes import load

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--batch-size", type=int, default=64)
options = parser.parse_args()

points, labels = load(np.random.RandomState(0))
model = tf.keras.Sequential(
    [tf.keras.layers.Dense(32, activation="relu", input_shape=(2,)), tf.keras.layers.Dense(2, activation="softmax")]
)
model.compile(tf.keras.optimizers.Adam(options.lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(points, labels, options.batch_size, options.epochs, verbose=2, validation_split=0.1)
