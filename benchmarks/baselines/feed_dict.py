"""Softmax regression through placeholders, to the description of OSC's example, on TensorFlow 2's compat.v1."""

import gzip
import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf


def read(name: str, offset: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(Path(sys.argv[1], f"{name}-ubyte.gz").read_bytes()), "u1", offset=offset)


def split(name: str) -> tuple[np.ndarray, np.ndarray]:
    images = read(f"{name}-images-idx3", 16).reshape(-1, 784) / np.float32(255)
    return images, np.eye(10, dtype="float32")[read(f"{name}-labels-idx1", 8)]


tf.disable_eager_execution()
images, labels = (part[5000:] for part in split("train"))
x, y = tf.placeholder(tf.float32, [None, 784]), tf.placeholder(tf.float32, [None, 10])
guess = tf.nn.softmax(tf.matmul(x, tf.Variable(tf.zeros([784, 10]))) + tf.Variable(tf.zeros([10])))
cost = tf.reduce_mean(-tf.reduce_sum(y * tf.log(guess), 1))
step = tf.train.GradientDescentOptimizer(0.01).minimize(cost)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(25):
        order = np.random.permutation(len(labels))
        images, labels = images[order], labels[order]
        for first in range(0, len(labels), 100):
            session.run([step, cost], {x: images[first : first + 100], y: labels[first : first + 100]})
    test_images, test_labels = (part[:3000] for part in split("t10k"))
    print("accuracy", (session.run(guess, {x: test_images}).argmax(1) == test_labels.argmax(1)).mean())
