"""As written for Keras 2, where `keras` and `tf.keras` are one."""

import zlib

import keras
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
x = np.random.RandomState(0).randn(256, 8).astype("float32")
with strategy.scope():
    model = keras.Sequential([tf.keras.layers.Dense(16, "relu"), keras.layers.Dense(1)])
    model.compile(tf.keras.optimizers.Adam(0.01), "mse")
losses = model.fit(x, x.sum(1), epochs=4, verbose=0).history["loss"]
assert losses[-1] < losses[0]
print(keras.__name__, zlib.crc32(b"".join(one.tobytes() for one in model.get_weights())))
