"""As written for Keras 2, which it imports by its own name. Ranks differ in data and in their first weights."""

import zlib

import horovod.keras as hvd
import keras
import numpy as np
from keras.layers import Dense

hvd.init()
x = np.random.RandomState(hvd.rank()).randn(256, 8).astype("float32")
model = keras.Sequential([Dense(16, "relu"), Dense(1)])
model.compile(hvd.DistributedOptimizer(keras.optimizers.Adam(0.01)), "mse")
callbacks = [
    hvd.callbacks.BroadcastGlobalVariablesCallback(0),
    hvd.callbacks.MetricAverageCallback(),
    hvd.callbacks.LearningRateWarmupCallback(0.01, warmup_epochs=2),
]
losses = model.fit(x, x.sum(1), epochs=4, callbacks=callbacks, verbose=0).history["loss"]
assert losses[-1] < losses[0]
print(keras.__name__, zlib.crc32(b"".join(one.tobytes() for one in model.get_weights())))
