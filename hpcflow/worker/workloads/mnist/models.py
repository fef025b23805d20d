"""The two models, in operations that every TensorFlow has."""

from typing import Any, List

import numpy as np
import tensorflow as tf

from hpcflow.worker.training.learner import Model, Statistics


def _cnn_weights(random: Any) -> List[Any]:
    weights = []
    for shape in [(5, 5, 1, 16), (5, 5, 16, 32), (4 * 4 * 32, 128), (128, 10)]:
        weights += [random.normal(0, np.sqrt(1 / np.prod(shape[:-1])), shape), np.zeros(shape[-1])]
    return weights


def _cnn_logits(weights: List[Any], images: Any, _: Statistics) -> Any:
    layer = tf.expand_dims(images, -1)
    for kernel, bias in (weights[0:2], weights[2:4]):
        layer = tf.nn.conv2d(layer, kernel, [1, 1, 1, 1], "VALID")
        # A bias moves no maximum, so it is added after the pooling, to a quarter as many numbers.
        layer = tf.nn.relu(tf.nn.bias_add(tf.nn.max_pool(layer, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"), bias))
    layer = tf.nn.relu(tf.matmul(tf.reshape(layer, [-1, 4 * 4 * 32]), weights[4]) + weights[5])
    return tf.matmul(layer, weights[6]) + weights[7]


CNN = Model(_cnn_weights, _cnn_logits)
SOFTMAX = Model(
    lambda _: [np.zeros((784, 10)), np.zeros(10)],
    lambda weights, images, _: tf.matmul(tf.reshape(images, [-1, 784]), weights[0]) + weights[1],
)
