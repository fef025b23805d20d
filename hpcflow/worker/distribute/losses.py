"""Weights Keras's own losses, so that their mean over the ranks, by their parts of the batch, is the batch's loss."""

from typing import Any, Callable

import tensorflow as tf

from hpcflow.worker.distribute import share as shares
from hpcflow.worker.distribute.share import SUM, Share

_MEANS = ("auto", "sum_over_batch_size", "mean")


def reduced(original: Callable[..., Any], values: Any, *given: Any, **named: Any) -> Any:
    result, share = original(values, *given, **named), shares.current()
    if share is None or not isinstance(result, tf.Tensor) or result.shape.rank != 0:
        return result
    if values.shape.rank == 0 or (share.is_analysed and values.shape.is_fully_defined()):
        return result  # The script's function has reduced the batch already.
    reduction = next((one for one in (*given, *named.values()) if isinstance(one, str)), "mean")
    weights = next((one for one in (*given, *named.values()) if tf.is_tensor(one)), None)
    if reduction == "sum":
        result = result / shares.portion(result.dtype)
    elif reduction == "mean_with_sample_weight" and weights is not None:
        mine = tf.cast(tf.reduce_sum(weights), result.dtype)
        result = result * mine * _inverse_of_all(mine, share)
    if share.graph is not None:
        share.means.add(result.ref())
    return result


def masked(original: Callable[..., Any], sample_weight: Any, mask: Any, dtype: Any, reduction: Any) -> Any:
    if not _is_mean_under(mask, reduction):
        return original(sample_weight, mask, dtype, reduction)
    return _over_all_that_count(original(sample_weight, mask, dtype, "sum"), mask)


def masked_on_keras_2(original: Callable[..., Any], losses: Any, sw: Any, mask: Any, reduction: Any) -> Any:
    if not _is_mean_under(mask, reduction):
        return original(losses, sw, mask, reduction)
    return _over_all_that_count(original(losses, sw, mask, "sum"), mask)


def _is_mean_under(mask: Any, reduction: Any) -> bool:
    return shares.current() is not None and mask is not None and reduction in _MEANS


def _over_all_that_count(weights: Any, mask: Any) -> Any:
    """Keras divides by the positions that are no padding, and shares of equal size have different numbers of them."""
    share = shares.current()
    assert share
    scale = tf.cast(tf.size(mask), "float32") * _inverse_of_all(tf.reduce_sum(tf.cast(mask, "float32")), share)
    return weights * tf.cast(scale, weights.dtype)


def _inverse_of_all(mine: Any, share: Share) -> Any:
    return tf.math.divide_no_nan(1 / shares.portion(mine.dtype), share.combine([(mine, SUM)])[0])
