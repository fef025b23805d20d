"""A model's weights and optimizer, and the compiled steps that change and test them."""

from typing import Any, Callable, List, NamedTuple, Sequence, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.engines import Engine
from hpcflow.worker.schedule import Settings


class Model(NamedTuple):
    initial_weights: Callable[[Any], List[Any]]  # from a numpy RandomState
    logits: Callable[[List[Any], Any], Any]  # from the weights and a batch of images


class Learner:
    """Gradient descent with momentum. It is spelled out because no Keras optimizer spans TensorFlow 1.3 to 2."""

    def __init__(self, engine: Engine, model: Model, image_shape: Sequence[int], settings: Settings, seed: int) -> None:
        self._engine, self._model, self._settings = engine, model, settings
        framework = engine.framework
        values = [value.astype("float32") for value in model.initial_weights(np.random.RandomState(seed))]
        self._weights = [framework.variable(value) for value in values]
        self._velocities = [framework.variable(np.zeros_like(value)) for value in values]
        state = self._weights + self._velocities

        def adopt(*values: Any) -> List[Any]:
            return [tf.identity(mine.assign(engine.from_first_rank(value))) for mine, value in zip(state, values)]

        batch = (tf.uint8, [None, *image_shape]), (tf.int64, [None])
        #: (images, labels, learning rate) -> (mean loss, correct answers)
        self.train = engine.compile(self._train, *batch, (tf.float32, []))
        #: (images, labels) -> (mean loss, correct answers)
        self.score = framework.compile(self._score, *batch)
        #: () -> the weights, then the optimizer's state
        self.state = framework.compile(lambda: [tf.identity(variable) for variable in state])
        #: Every rank takes the state that rank 0 passes.
        self.adopt_from_first_rank = engine.compile(adopt, *[(tf.float32, value.shape) for value in values * 2])

    def _score(self, images: Any, labels: Any) -> Tuple[Any, Any]:
        logits = self._model.logits(self._weights, tf.cast(images, tf.float32) / 255)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
        return loss, tf.reduce_sum(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.int32))

    def _train(self, images: Any, labels: Any, learning_rate: Any) -> Tuple[Any, Any]:
        framework = self._engine.framework
        loss, correct, gradients = framework.differentiate(lambda: self._score(images, labels), self._weights)
        gradients = self._engine.average(gradients)
        if self._settings.gradient_limit:
            gradients, _ = tf.clip_by_global_norm(gradients, self._settings.gradient_limit)
        # TensorFlow 1 runs a graph in any order, so all reading must be made to finish before any weight changes.
        with tf.control_dependencies([loss, correct, *gradients]):
            updates = [
                weight.assign_sub(learning_rate * velocity.assign(self._settings.momentum * velocity + gradient))
                for weight, velocity, gradient in zip(self._weights, self._velocities, gradients)
            ]
        with tf.control_dependencies(updates):
            return tf.identity(loss), tf.identity(correct)
