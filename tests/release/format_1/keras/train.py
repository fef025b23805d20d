import sys

import numpy as np
import tensorflow as tf

from hpcflow import worker

tf.keras.utils.set_random_seed(0)
x = np.random.rand(40, 4).astype("float32")
model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
model.compile(tf.keras.optimizers.Adam(0.05), "mse")
model.fit(x, x.sum(1), 8, int(sys.argv[1]), 0, [worker.keras_callback()], shuffle=False)
worker.log(steps=int(model.optimizer.iterations.numpy()))
