"""A model's weights and optimizer, and the compiled steps that change and test them."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import tensorflow as tf

from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.training.schedule import Settings

DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
LARS_TRUST = 0.001
Statistics = Optional[Dict[int, Any]]


class Model(NamedTuple):
    initial_weights: Callable[[Any], List[Any]]  # from a numpy RandomState
    #: From the weights, and images from 0 to 1. In training it gets a dict, to fill with its statistics' new values.
    logits: Callable[[List[Any], Any, Statistics], Any]
    statistics: Sequence[int] = ()  # which of the weights are running averages
    frozen: Sequence[int] = ()


def lars_rate(weight: Any, gradient: Any, weight_decay: float) -> Any:
    """A layer's own factor on the learning rate: equation 6 of You, Gitman and Ginsburg, arXiv:1708.03888."""
    size, slope = (tf.sqrt(tf.reduce_sum(tf.square(tensor))) for tensor in (weight, gradient))
    return tf.where(size * slope > 0, LARS_TRUST * size / (slope + weight_decay * size), 1.0)


class Learner:
    """Momentum, or LARS. They are spelled out because no Keras optimizer spans TensorFlow 1.3 to 2."""

    def __init__(
        self, engine: Collectives, model: Model, image_shape: Sequence[int], settings: Settings, seed: int
    ) -> None:
        self._engine, self._model, self._settings = engine, model, settings
        framework = engine.framework
        values = [value.astype("float32") for value in model.initial_weights(np.random.RandomState(seed))]
        trained = sorted(set(range(len(values))) - set(model.statistics) - set(model.frozen))
        values += [np.zeros_like(values[index]) for index in trained]
        state = framework.variables(values)
        self._weights, self._velocities = state[: -len(trained)], state[-len(trained) :]
        self._trained = [self._weights[index] for index in trained]
        # Small gradients are zero in fp16, so the loss is scaled up as far as they stay finite.
        self._scale = framework.variables([np.float32(2**12)])[0] if settings.dtype == "fp16" else None

        batch = (tf.uint8, [None, *image_shape]), (tf.int64, [None])
        #: (images, labels, learning rate) -> (mean loss, correct answers)
        self.train = engine.compile(self._train, *batch, (tf.float32, []))
        #: The same for a stack of batches and their rates, with the results summed. None where that does not pay.
        self.train_many = None
        if settings.steps_per_call > 1 and (engine.averages_in_loops or engine.world.size == 1):
            self.train_many = framework.compile_loop(self._train, *batch, (tf.float32, []))
        #: (images, labels) -> (mean loss, correct answers, answers among the first five)
        self.score = framework.compile(self._score, *batch)
        self._from_first = engine.compile(engine.from_first_rank, (tf.float32, [None]))
        self._mean = engine.compile(lambda flat: engine.average([flat * 1.0])[0], (tf.float32, [None]))

    def state(self) -> List[Any]:
        """The weights, then the optimizer's."""
        return self._engine.framework.read(self._weights + self._velocities)

    def adopt_from_first_rank(self, state: List[Any]) -> None:
        self._exchange(self._weights + self._velocities, state, self._from_first)

    def agree_on_statistics(self) -> None:
        """Each rank's are of its own batches. This gives all their mean."""
        own = [self._weights[index] for index in self._model.statistics]
        if own:
            self._exchange(own, self._engine.framework.read(own), self._mean)

    def _exchange(self, variables: List[Any], values: List[Any], collective: Callable[[Any], Any]) -> None:
        """As one tensor, since hundreds of collectives take seconds to build."""
        flat = np.concatenate([value.ravel() for value in values])
        flat = collective(flat) if self._engine.world.size > 1 else flat
        parts = np.split(flat, np.cumsum([value.size for value in values]))
        self._engine.framework.write(variables, [part.reshape(value.shape) for part, value in zip(parts, values)])

    def _logits(self, images: Any, statistics: Statistics) -> Any:
        images = tf.cast(tf.cast(images, tf.float32) / 255, DTYPES[self._settings.dtype])
        return tf.cast(self._model.logits(self._weights, images, statistics), tf.float32)

    def _score(self, images: Any, labels: Any) -> Tuple[Any, Any, Any]:
        logits = self._logits(images, None)
        among_five = tf.nn.in_top_k(predictions=logits, targets=labels, k=5)
        return _loss(logits, labels, 0.0), _correct(logits, labels), tf.reduce_sum(tf.cast(among_five, tf.int32))

    def _train(self, images: Any, labels: Any, learning_rate: Any) -> Tuple[Any, Any]:
        statistics: Dict[int, Any] = {}

        def objective() -> Tuple[Any, Any]:
            logits = self._logits(images, statistics)
            loss = _loss(logits, labels, self._settings.label_smoothing)
            return loss if self._scale is None else loss * self._scale, (loss, _correct(logits, labels))

        _, (loss, correct), gradients = self._engine.framework.differentiate(objective, self._trained)
        if self._scale is None:
            gradients = self._average(gradients)
        else:  # They travel in fp16, at half the size. An overflow on the way reaches all ranks alike.
            halves = self._average([tf.cast(gradient, tf.float16) for gradient in gradients])
            gradients = [tf.cast(half, tf.float32) / self._scale for half in halves]
        # TensorFlow 1 runs a graph in any order, so all reading must be made to finish before any weight changes.
        with tf.control_dependencies([loss, correct, *gradients, *statistics.values()]):
            updates = [self._weights[index].assign(value) for index, value in statistics.items()]
            if self._scale is not None:
                finite = tf.reduce_all([tf.reduce_all(tf.abs(gradient) < np.inf) for gradient in gradients])
                gradients = [tf.where(finite, gradient, tf.zeros_like(gradient)) for gradient in gradients]
                learning_rate = tf.where(finite, learning_rate, 0.0)
                updates.append(self._scale.assign(self._scale * tf.where(finite, 2 ** (1 / 2000), 0.5)))
            if self._settings.gradient_limit:
                gradients, _ = tf.clip_by_global_norm(gradients, self._settings.gradient_limit)
            updates += [
                self._update(*parts, learning_rate) for parts in zip(self._trained, self._velocities, gradients)
            ]
        with tf.control_dependencies(updates):
            return tf.identity(loss), tf.identity(correct)

    def _average(self, gradients: List[Any]) -> List[Any]:
        return gradients if self._engine.world.size == 1 else self._engine.average(gradients)

    def _update(self, weight: Any, velocity: Any, gradient: Any, rate: Any) -> Any:
        settings = self._settings
        is_kernel = len(weight.shape) > 1  # Biases and batch normalisation's are neither decayed nor adapted.
        # Subtracted, since TensorFlow would merge two additions into one whose order, and so rounding, varies by rank.
        direction = gradient - -settings.weight_decay * weight if is_kernel and settings.weight_decay else gradient
        if settings.optimizer == "sgd":
            return weight.assign_sub(rate * velocity.assign(settings.momentum * velocity + direction))
        if is_kernel:
            rate = rate * lars_rate(weight, gradient, settings.weight_decay)
        return weight.assign_sub(velocity.assign(settings.momentum * velocity + rate * direction))


def _loss(logits: Any, labels: Any, smoothing: float) -> Any:
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    return (1 - smoothing) * loss - smoothing * tf.reduce_mean(tf.nn.log_softmax(logits)) if smoothing else loss


def _correct(logits: Any, labels: Any) -> Any:
    return tf.reduce_sum(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.int32))
