"""A loop of one's own, with GradientTape and CheckpointManager, that survives time limits and preemption.

hpcflow run examples/own_loop.py --workers-per-node 2 -- --steps 500
"""

import argparse
import os
import sys

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
from shapes import load

from hpcflow import worker

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=500)
options = parser.parse_args()

hvd.init()
gpus = tf.config.experimental.list_physical_devices("GPU")
tf.config.experimental.set_visible_devices(gpus[hvd.local_rank() : hvd.local_rank() + 1], "GPU")

points, labels = load(np.random.RandomState(hvd.rank()))
seeded = tf.keras.initializers.GlorotUniform(seed=0)  # so that all ranks start alike
model = tf.keras.Sequential(
    [
        tf.keras.layers.Dense(32, activation="relu", kernel_initializer=seeded, input_shape=(2,)),
        tf.keras.layers.Dense(2, kernel_initializer=seeded),
    ]
)
optimizer = tf.keras.optimizers.Adam(0.005)
step = tf.Variable(0, dtype=tf.int64)

# In the run folder, which all attempts share. `worker.output_dir()` is a new folder in each.
folder = os.path.join(os.environ.get("HPCFLOW_RUN_DIR", "."), "own-checkpoints")
checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer, step=step)
manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=2)
checkpoint.restore(manager.latest_checkpoint)


@tf.function
def train(batch: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.keras.losses.sparse_categorical_crossentropy(answers, model(batch), from_logits=True))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    step.assign_add(1)
    return loss


def save() -> None:
    if hvd.rank() == 0:
        manager.save(step)


while step < options.steps:
    # True on all ranks at the same step. Leaving after that puts the job back in the queue.
    if worker.should_stop():
        save()
        sys.exit()
    # A batch that depends only on the step is the same after a restart.
    chosen = np.random.RandomState(int(step)).choice(len(points), 64)
    loss = train(points[chosen], labels[chosen])
    if int(step) % 100 == 0:
        worker.log(step=int(step), loss=float(loss))
        save()

save()
if hvd.rank() == 0:
    np.savez(str(worker.output_dir() / "weights.npz"), *model.get_weights())
