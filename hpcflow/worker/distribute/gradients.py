"""Makes a tape give the gradient of the whole batch.

It is done at the tape and not at the optimizer, so that whatever a step does with its gradients, such as clipping them
or scaling them, it does with the same ones as on one worker.
"""

import threading
from typing import Any, Callable, List, Tuple

import tensorflow as tf

from hpcflow.worker.distribute import flow, private
from hpcflow.worker.distribute import share as shares
from hpcflow.worker.distribute.formula import Formula
from hpcflow.worker.distribute.link import link
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.distribute.share import Share
from hpcflow.worker.format import records
from hpcflow.worker.format.conventions import ALONE
from hpcflow.worker.keras import notices

_taped_outside = _named_own_loop = False
_BACKWARDS, _FOR_EACH = "backwards", "for each"


class _Thread(threading.local):
    within = ""


_thread = _Thread()


def _within(kind: str) -> Callable[..., Any]:
    def call(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
        before = _thread.within
        _thread.within = before if before == _BACKWARDS else kind
        try:
            return original(*given, **named)
        finally:
            _thread.within = before

    return call


#: A gradient that is taken within another, as by `tf.recompute_grad`, is a piece of that one, and is summed with it.
backwards = _within(_BACKWARDS)
#: For `tape.jacobian` and `tf.vectorized_map`, which take the gradient of one element at a time.
for_each = _within(_FOR_EACH)


def gradient(
    original: Callable[..., Any],
    tape: Any,
    target: Any,
    sources: Any,
    output_gradients: Any = None,
    *more: Any,
    **named: Any,
) -> Any:
    global _taped_outside
    share, flat = shares.current(), tf.nest.flatten(sources)
    if share is None:
        _taped_outside = _taped_outside or any(map(private.is_variable, flat))
        return original(tape, target, sources, output_gradients, *more, **named)
    if _thread.within == _BACKWARDS:
        return original(tape, target, sources, output_gradients, *more, **named)
    of_weights = [place for place, source in enumerate(flat) if _is_weight(source, share)]
    if of_weights and _thread.within == _FOR_EACH:
        refuse("this step takes a gradient of the weights for each example or output, which cannot be summed", ALONE)
    if not of_weights and (_thread.within or all(_is_own_figure(source, share) for source in flat)):
        return backwards(original, tape, target, sources, output_gradients, *more, **named)
    given = tf.nest.flatten(target)
    targets: List[Any] = []
    seeds: List[Any] = []
    for one, seed in zip(given, [None] * len(given) if output_gradients is None else tf.nest.flatten(output_gradients)):
        parts = _parts(one, seed, share)
        targets, seeds = targets + parts[0], seeds + parts[1]
    result = backwards(original, tape, targets, sources, seeds, *more, **named)
    found = tf.nest.flatten(result)
    places = [place for place in of_weights if found[place] is not None]
    if places:
        share.exchanges += 1
        dense = [tf.ensure_shape(tf.convert_to_tensor(found[place]), flat[place].shape) for place in places]
        totals = link().total(dense, shares.has_examples(), name=str(share.exchanges))
        share.note_exchange(totals)
        for place, total in zip(places, totals):
            found[place] = _sparse(total) if isinstance(found[place], tf.IndexedSlices) else total
    return tf.nest.pack_sequence_as(result, found)


def _is_weight(source: Any, share: Share) -> bool:
    """Or a tensor that is the same on all ranks, such as the weights after an inner step of meta-learning."""
    if private.is_variable(source):
        return True
    return share.is_analysed and source.shape.is_fully_defined() and share.flow().level(source) == flow.ALIKE


def _is_own_figure(source: Any, share: Share) -> bool:
    """Such as a single example, or noise of a fixed size. Its gradient does not shrink as the batch grows."""
    return share.is_analysed and share.flow().level(source) == flow.FIGURE


def _parts(target: Any, seed: Any, share: Share) -> Tuple[List[Any], List[Any]]:
    """A target with a row for each example stands for its sum, to which each rank adds its own rows."""
    target = tf.convert_to_tensor(target)
    seed = tf.ones_like(target) if seed is None else tf.cast(seed, target.dtype)
    is_readable = share.is_analysed and tf.is_symbolic_tensor(target)
    is_figure = share.flow().is_figure(target) if is_readable else target.shape.num_elements() == 1
    if not (is_figure and target.dtype.is_floating):
        return [target], [seed]
    if not is_readable:
        return [target], [seed * shares.portion(target.dtype)]
    formula = Formula(target, share)
    obstacle = formula.obstacle()
    if obstacle:
        notices.once(
            f"this loss {obstacle}. Each worker sees only its share, so the result differs from a one-worker run",
            f"if the result must be the same, {ALONE}",
        )
    return formula.parts(seed)


def _sparse(total: Any) -> Any:
    """An embedding's gradient travels whole. Some optimizers leave alone the rows that a sparse one lacks."""
    rows = tf.where(tf.reduce_any(tf.reshape(total, [total.shape[0], -1]) != 0, 1))[:, 0]
    return tf.IndexedSlices(tf.gather(total, rows), rows, tf.shape(total, tf.int64))


def apply(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
    global _named_own_loop
    if shares.current() is None and _taped_outside and not _named_own_loop:
        _named_own_loop = True
        reason = "the script has its own training loop, and hpcflow cannot divide its batches"
        if not records.training_facts().get(records.DISTRIBUTED):
            refuse(reason, f"move the loop's body into a train_step and call fit; or {ALONE}")
        notices.once(f"{reason}, so every worker runs the whole loop", "none is needed if the loop is short")
    return original(*given, **named)
