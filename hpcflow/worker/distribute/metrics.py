"""Keeps every metric's variables those of all the data, on every rank, after each step.

Each rank updates them from its share. Before a result is read, what the ranks have added is summed. That is right for
AUC, precision and the like too, where a mean of the ranks' results is not.
"""

import weakref
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

import tensorflow as tf

from hpcflow.worker.distribute import flow, formula, places, private
from hpcflow.worker.distribute import share as shares
from hpcflow.worker.distribute.share import LEAST, MEAN, MOST, SUM, Share

_RULES = {"AddV2": SUM, "Add": SUM, "Sub": SUM, "Maximum": MOST, "Minimum": LEAST}
_watched: Set[type] = set()
# By model: the metrics that a `tf.function` or a branch of its step updates. Those are not always traced again.
_hidden: Any = weakref.WeakKeyDictionary()


def made(original: Callable[..., Any], metric: Any, *given: Any, **named: Any) -> None:
    _watch(type(metric))
    original(metric, *given, **named)


def made_on_keras_2(original: Callable[..., Any], kind: type, *given: Any, **named: Any) -> Any:
    _watch(kind)
    return original(kind, *given, **named)


def _watch(kind: type) -> None:
    for one in set(kind.__mro__) - _watched:
        _watched.add(one)
        takes_values = private.is_keras(one.__module__) and one.__name__ in ("Mean", "Sum", "Reduce")
        for name, stand_in in {
            "update_state": _update_with_values if takes_values else _update,
            "result": _result,
        }.items():
            if name in vars(one):
                setattr(one, name, places.wrapped(vars(one)[name], stand_in))


def _update_with_values(original: Callable[..., Any], metric: Any, values: Any, sample_weight: Any = None) -> Any:
    """One worker would add a single figure for the batch, as a step does with its loss."""
    share = shares.current()
    is_single = isinstance(values, (int, float)) or (isinstance(values, tf.Tensor) and values.shape.rank == 0)
    if share and is_single:
        values = formula.of_the_batch(values, share)
        if sample_weight is None:
            is_by_rows = any(metric is one for one in private.losses_of_outputs(share.metrics.model))
            sample_weight = (shares.rows if is_by_rows else shares.portion)(metric.dtype)
    return _update(original, metric, values, sample_weight=sample_weight)


def _update(original: Callable[..., Any], metric: Any, *given: Any, **named: Any) -> Any:
    share, update = shares.current(), private.as_autograph_would(original)
    if share is None:
        return update(metric, *given, **named)
    share.metrics.begin(metric)
    result = update(metric, *given, **named)
    share.metrics.end(metric)
    return result


def _result(original: Callable[..., Any], metric: Any, *given: Any, **named: Any) -> Any:
    share = shares.current()
    if share and share.is_outermost() and share.metrics.is_behind():
        share.metrics.merge()
    return private.as_autograph_would(original)(metric, *given, **named)


class Updates:
    """Those of one step that the other ranks do not have yet."""

    def __init__(self, model: Any, share: Share) -> None:
        self.model, self._share, self._hidden = model, share, _hidden.setdefault(model, [])
        self._before: Dict[int, Tuple[Any, Any]] = {}
        self._seen: Set[int] = set()
        self._of_the_script: Set[int] = set()
        self._updating: List[Any] = []
        self._has_updated, self._merged_at = False, 0
        self._note_open_ones()

    def is_behind(self) -> bool:
        later = self._share.graph.get_operations()[self._merged_at :] if self._hidden and self._share.graph else []
        return self._has_updated or any(operation.type.endswith(("Call", "If", "While")) for operation in later)

    def begin(self, metric: Any) -> None:
        self._updating.append(metric)
        if self._share.is_outermost():
            self._note(metric)
            return
        if not any(metric is other for other in self._hidden):
            self._hidden.append(metric)
        with self._share.graph.as_default():
            self._note(metric)

    def end(self, metric: Any) -> None:
        self._updating.pop()
        self._has_updated = True
        for variable in metric.variables:
            if id(variable) not in self._seen:  # The update has made it.
                self._seen.add(id(variable))
                self._before[id(variable)] = (variable, None)
            if not private.is_keras(type(metric).__module__):
                self._of_the_script.add(id(variable))

    def merge(self, also: Optional[List[Any]] = None) -> List[Any]:
        """Gives the mean over the ranks of each figure that is `also` to go in the message."""
        pending = [(variable, before, self._rule(variable)) for variable, before in self._before.values()]
        pending = [entry for entry in pending if tf.as_dtype(entry[0].dtype).is_numeric]
        added = [
            (_value(variable) - before if rule == SUM and before is not None else _value(variable), rule)
            for variable, before, rule in pending
        ]
        results = self._share.combine([*added, *((figure, MEAN) for figure in also or [])])
        for (variable, before, rule), result in zip(pending, results):
            variable.assign(before + result if rule == SUM and before is not None else result)
        self._before, self._has_updated = {}, False
        self._merged_at = len(self._share.graph.get_operations()) if self._share.graph else 0
        self._note_open_ones()
        return results[len(pending) :]

    def finish(self, logs: Any) -> Any:
        """A step may also return figures that are of no metric."""
        flat, share = tf.nest.flatten(logs), self._share
        own = [place for place, figure in enumerate(flat) if self._is_this_ranks(figure)]
        if own or self.is_behind():
            for place, figure in zip(own, self.merge([formula.of_the_batch(flat[place], share) for place in own])):
                flat[place] = figure
        return tf.nest.pack_sequence_as(logs, flat)

    def _is_this_ranks(self, figure: Any) -> bool:
        if not isinstance(figure, tf.Tensor) or not figure.dtype.is_numeric:
            return False
        if not self._share.is_analysed:
            return bool(figure.shape.rank == 0)
        return self._share.flow().level(figure) != flow.ALIKE and self._share.flow().is_figure(figure)

    def _note_open_ones(self) -> None:
        for metric in (*self._hidden, *self._updating):
            self._note(metric)

    def _note(self, metric: Any) -> None:
        for variable in metric.variables:
            if id(variable) not in self._before:
                self._seen.add(id(variable))
                self._before[id(variable)] = (variable, _value(variable))

    def _rule(self, variable: Any) -> int:
        """A script's metric may keep its highest value in a variable, or its last."""
        graph = self._share.graph
        if graph is None or id(variable) not in self._of_the_script:
            return SUM
        handle = graph.capture(variable.handle)
        writes = [operation for operation in handle.consumers() if operation.type.startswith("Assign")]
        last = max(writes, key=self._share.flow().number, default=None)
        if last is None or last.type != "AssignVariableOp":
            return SUM
        made = _source(last.inputs[1])
        reads_itself = any(
            _source(tensor).type == "ReadVariableOp" and _source(tensor).inputs[0] is handle for tensor in made.inputs
        )
        return _RULES.get(made.type, MEAN) if reads_itself else MEAN


def _value(variable: Any) -> Any:
    return tf.identity(tf.convert_to_tensor(variable))


def _source(tensor: Any) -> Any:
    return _source(tensor.op.inputs[0]) if tensor.op.type in ("Identity", "Cast") else tensor.op
