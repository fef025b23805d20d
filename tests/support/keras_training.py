"""A seeded Keras script with Keras's usual callbacks. It knows nothing of hpcflow unless it is given --callback.

--stops lists where it is interrupted, once each: N is a warning after step N, `saving-N` a warning while the Nth
checkpoint is written, and `killed-N` a SIGKILL then. All that it ends with goes to result-RANK.json.
"""

import argparse
import hashlib
import importlib
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--input", default="arrays")
parser.add_argument("--through", default="nothing", choices=["nothing", "horovod", "strategy"])
parser.add_argument("--stops", default="")
parser.add_argument("--epochs", type=int, default=9)
parser.add_argument("--patience", type=int, default=3)
parser.add_argument("--steps-per-execution", type=int, default=1)
for switch in "callback", "dropout", "generators", "twice", "append", "unshuffled", "impatient", "mixed":
    parser.add_argument(f"--{switch}", action="store_true")
options = parser.parse_args()

keras = tf.keras
rank = int(os.environ["HPCFLOW_OUTPUT_DIR"].rpartition("_")[2])
workers, out = int(os.environ["HPCFLOW_WORKERS"]), Path(os.environ["HPCFLOW_RUN_DIR"], "out")
out.mkdir(exist_ok=True)
# Spelt so that hpcflow leaves the choice of the engine to the test.
strategy = tf.distribute.get_strategy()
if options.through == "strategy":
    strategy = getattr(tf.distribute, "MultiWorker" + "MirroredStrategy")()
    if hasattr(keras, "ops"):  # Keras 3 cannot train under it as it is: it mishandles each replica's batch and logs.
        trainer = importlib.import_module("keras.src.backend.tensorflow.trainer")
        keras.Model._maybe_symbolic_build = lambda *_, **__: None
        trainer.reduce_per_replica = lambda logs, *_, **__: strategy.experimental_local_results(logs)[0]
if options.through == "horovod":
    hvd = importlib.import_module("horovod.tensorflow.keras")
    hvd.init()
if options.generators:
    keras.backend.experimental.enable_tf_random_generator()
if options.mixed:
    keras.mixed_precision.set_global_policy("mixed_float16")
if options.impatient:
    from hpcflow.worker.keras import replay

    replay.LONGEST_SECONDS = 0
keras.utils.set_random_seed(1 if options.through == "strategy" else 1 + rank)

x = np.random.rand(92, 4).astype("float32")
y = (x.sum(1, keepdims=True) + np.random.randn(92, 1)).astype("float32")
validation = np.random.rand(20, 4).astype("float32"), np.full((20, 1), 0.8, "float32")
shuffle = not options.unshuffled


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return x[8 * index : 8 * index + 8], y[8 * index : 8 * index + 8]


def endless():
    order = np.random.RandomState(0)
    while True:
        chosen = order.choice(92, 8)
        yield x[chosen], y[chosen]


examples = tf.data.Dataset.from_tensor_slices((x, y))
examples = examples.shuffle(50) if shuffle else examples
data = {
    "arrays": lambda: {"x": x, "y": y, "batch_size": 8, "shuffle": shuffle},
    "dataset": lambda: {"x": examples.batch(8).prefetch(2)},
    "unknown-length": lambda: {"x": examples.filter(lambda *_: True).batch(8)},
    "repeated": lambda: {"x": examples.repeat().batch(7), "steps_per_epoch": 12},
    "sequence": lambda: {"x": Batches(), "shuffle": shuffle},
    "generator": lambda: {"x": endless(), "steps_per_epoch": 12},
}[options.input]()

with strategy.scope():
    layers = [
        keras.Input((4,)),
        keras.layers.Dense(8, activation="tanh"),
        keras.layers.BatchNormalization(momentum=0.5),
    ]
    layers += [keras.layers.Dropout(0.3)] if options.dropout else []
    model = keras.Sequential([*layers, keras.layers.Dense(1, dtype="float32")])
    optimizer = keras.optimizers.Adam(0.015)
    optimizer = hvd.DistributedOptimizer(optimizer) if options.through == "horovod" else optimizer
    model.compile(optimizer, "mse", metrics=["mae"], steps_per_execution=options.steps_per_execution)


def interrupt(stop, number=signal.SIGUSR2):
    if stop in options.stops.split(",") and not (out / f"{stop}-{rank}").exists():
        (out / f"{stop}-{rank}").touch()
        os.kill(os.getpid(), number)


def after_step(batch, logs):
    if rank == workers - 1 or options.through == "nothing":
        interrupt(str(int(optimizer.iterations.numpy())))


def savez(file, *arrays, original=np.savez, **named):
    with (out / f"saves-{rank}").open("a") as saves:
        saves.write(".")
        count = saves.tell()
    interrupt(f"saving-{count}")
    if f"killed-{count}" in options.stops.split(",") and rank == 0:
        file.write(b"half")
        file.flush()
        interrupt(f"killed-{count}", signal.SIGKILL)
    original(file, *arrays, **named)


np.savez = savez
stamp = time.time_ns() if options.append else ""
best, log = out / f"best-{rank}{stamp}.weights.h5", out / f"log-{rank}.csv"
callbacks = []
if options.through == "horovod":
    callbacks += [hvd.callbacks.BroadcastGlobalVariablesCallback(0), hvd.callbacks.MetricAverageCallback()]
callbacks += [
    keras.callbacks.EarlyStopping(patience=options.patience, restore_best_weights=True),
    keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, cooldown=1),
    keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.95),
    keras.callbacks.CSVLogger(str(log), append=options.append),
    keras.callbacks.LambdaCallback(on_batch_end=after_step),
]
if rank == 0 or options.through != "horovod":
    callbacks.append(keras.callbacks.ModelCheckpoint(str(best), save_best_only=True, save_weights_only=True))

histories = []
for _ in range(2 if options.twice else 1):
    ours = []
    if options.callback:
        from hpcflow import worker

        ours = [worker.keras_callback()]
    fitted = model.fit(**data, epochs=options.epochs, validation_data=validation, verbose=2, callbacks=ours + callbacks)
    histories.append({"epoch": fitted.epoch, **{name: list(map(float, v)) for name, v in fitted.history.items()}})


def digest(arrays):
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()


variables = optimizer.variables() if callable(optimizer.variables) else optimizer.variables
result = {
    "weights": np.concatenate([weight.ravel() for weight in model.get_weights()]).tolist(),
    "optimizer": digest(variable.numpy() for variable in variables),
    "rate": float(optimizer.learning_rate.numpy()),
    "steps": int(optimizer.iterations.numpy()),
    "histories": histories,
    "log": log.read_text(),
    "next random number": np.random.rand(),
}
if best.exists() and options.through != "strategy":
    model.load_weights(str(best))
    result["best"] = digest(model.get_weights())
(out / f"result-{rank}.json").write_text(json.dumps(result))
