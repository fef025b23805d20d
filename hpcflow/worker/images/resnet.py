"""ResNet-50, version 1.5 (He et al., arXiv:1512.03385), in operations that TensorFlow 1.9 and 2 both have."""

from typing import Any, Callable, List, Optional

import numpy as np
import tensorflow as tf

from hpcflow.worker.format import resnet_layout
from hpcflow.worker.training.frameworks import v1
from hpcflow.worker.training.learner import Model, Statistics

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
_EPSILON, _FORGETTING = 1e-5, 0.1
_PLACES = {name: index for index, name in enumerate(resnet_layout.shapes(1))}


def logits(weights: List[Any], images: Any, statistics: Statistics = None) -> Any:
    """Without `statistics` to fill, batch normalisation uses those that it has."""

    def unit(layer: Any, name: str, stride: int = 1) -> Any:
        kernel = tf.cast(weights[_PLACES[f"{name}.convolution.weight"]], layer.dtype)
        side = int(kernel.shape[0])
        if stride == 1 or side == 1:
            layer = tf.nn.conv2d(layer, kernel, [1, stride, stride, 1], "SAME")
        else:  # With a stride, SAME pads one side only, and the published weights expect both.
            layer = tf.nn.conv2d(_padded(layer, side // 2), kernel, [1, stride, stride, 1], "VALID")
        places = [_PLACES[f"{name}.normalization.{part}"] for part in resnet_layout.NORMALISATION]
        scale, offset, mean, variance = (weights[place] for place in places)
        if statistics is None:
            factor = scale / tf.sqrt(variance + _EPSILON)
            return layer * tf.cast(factor, layer.dtype) + tf.cast(offset - mean * factor, layer.dtype)
        layer, *seen = v1.nn.fused_batch_norm(layer, scale, offset, epsilon=_EPSILON)
        for place, value in zip(places[2:], seen):
            statistics[place] = weights[place] + _FORGETTING * (value - weights[place])
        return layer

    layer = (images - tf.cast(_MEAN, images.dtype)) / tf.cast(_DEVIATION, images.dtype)
    layer = tf.nn.max_pool(
        _padded(tf.nn.relu(unit(layer, resnet_layout.STEM, 2)), 1), [1, 3, 3, 1], [1, 2, 2, 1], "VALID"
    )
    for name, inputs, outputs, stride in resnet_layout.blocks():
        branch = tf.nn.relu(unit(tf.nn.relu(unit(layer, f"{name}.layer.0")), f"{name}.layer.1", stride))
        shortcut = layer if inputs == outputs else unit(layer, f"{name}.shortcut", stride)
        layer = tf.nn.relu(shortcut + unit(branch, f"{name}.layer.2"))
    features = tf.reduce_mean(tf.cast(layer, tf.float32), [1, 2])
    return tf.matmul(features, weights[_PLACES[resnet_layout.KERNEL]]) + weights[_PLACES[resnet_layout.BIAS]]


def _padded(layer: Any, width: int) -> Any:
    return tf.pad(layer, [[0, 0], [width, width], [width, width], [0, 0]])


def _initial(name: str, shape: Any, random: Any) -> Any:
    if name == resnet_layout.KERNEL:
        return random.normal(0, 0.01, shape)
    if len(shape) == 4:
        return random.normal(0, np.sqrt(2 / (shape[0] * shape[1] * shape[3])), shape)
    # A block that starts as the identity lets large batches train (Goyal et al., arXiv:1706.02677).
    is_one = name.endswith("running_var") or (name.endswith("weight") and ".layer.2." not in name)
    return np.full(shape, float(is_one))


def from_scratch(classes: int) -> Model:
    def initial(random: Any) -> List[Any]:
        return [_initial(name, shape, random) for name, shape in resnet_layout.shapes(classes).items()]

    return Model(initial, logits, statistics=[index for name, index in _PLACES.items() if "running" in name])


def pretrained(weights: List[Any], classes: Optional[int], trains: Callable[[str], bool]) -> Model:
    """With a new last layer for `classes`. The statistics stay as they are, as small batches would spoil them."""
    head = [np.zeros((2048, classes)), np.zeros(classes)] if classes else weights[-2:]
    frozen = [index for name, index in _PLACES.items() if "running" in name or not trains(name)]
    return Model(lambda _: weights[:-2] + head, lambda own, images, _: logits(own, images), frozen=frozen)
