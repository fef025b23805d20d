"""Stands in for a model's `train_step` or `test_step`: it runs the script's own on this rank's share."""

from typing import Any, Callable, Dict, Optional

import tensorflow as tf

from hpcflow.worker.distribute import chance, files, flow, link, metrics, pipelines, places, private, weights
from hpcflow.worker.distribute import share as shares
from hpcflow.worker.distribute.feed import Taken
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.format.conventions import ALONE
from hpcflow.worker.keras import notices, variables


class Step:
    def __init__(self, model: Any, name: str) -> None:
        self._model, self._trains, self._own = model, name == "train_step", getattr(model, name)
        self._traced: Dict[str, Optional[Callable[..., Any]]] = {}
        self._has_run = False

    def stand_in(self) -> Any:
        return places.not_for_autograph(lambda data: self._take(data))

    def _take(self, element: Any) -> Any:
        taken = Taken(element)
        shares.set_counts(taken.rows, taken.total)
        if tf.executing_eagerly():
            self._name_what_is_unread("run_eagerly is on")
            logs = self._run(taken.layout, taken.share, is_analysed=False)
        else:
            logs = self._call_traced(taken)
        if not self._has_run:  # The model may have been built only now.
            self._has_run = True
            with tf.init_scope():
                weights.take_from_first(self._model)
        return logs

    def _call_traced(self, taken: Taken) -> Any:
        key = repr((taken.layout, taken.specs))
        if key not in self._traced:
            function = self._function(taken.layout, True, input_signature=taken.specs)
            undo = private.undoing_of_builds(self._model)
            try:
                with private.opening_functions():
                    function.get_concrete_function()
            except Exception:  # If a fixed shape does not help, the script's error is raised again below.
                function = None
                undo()
            self._traced[key] = function
        traced = self._traced[key]
        if traced:
            return traced(*taken.share)
        shaped = [
            tf.ensure_shape(leaf, like.shape) if isinstance(leaf, tf.Tensor) else leaf
            for leaf, like in zip(taken.share, taken.as_read)
        ]
        logs = self._function(taken.layout, False)(*shaped)
        self._name_what_is_unread("this model needs a fixed batch size")
        return logs

    def _function(self, layout: Any, is_analysed: bool, **options: Any) -> Any:
        body = places.not_for_autograph(lambda *share: self._run(layout, list(share), is_analysed))
        return tf.function(body, autograph=private.is_converting(), **options)

    def _run(self, layout: Any, flat: pipelines.Flat, is_analysed: bool) -> Any:
        with shares.stepping(is_analysed) as share, chance.own(), files.out_of_step():
            share.metrics = metrics.Updates(self._model, share)
            logs = share.metrics.finish(private.as_autograph_would(self._own)(pipelines.packed(layout, flat)))
            if self._trains:
                self._check(share)
        return logs

    def _check(self, share: shares.Share) -> None:
        graph = share.graph
        if graph is None:
            return
        # A `tf.function` of the script's that was traced for an earlier fit has its exchanges already.
        learns = share.exchanges or any(link.MARK in node.name for node in private.nodes_of(graph))
        if not learns and variables.of_model(self._model, "trainable_weights"):
            refuse(
                "this train_step takes no gradient with tf.GradientTape, so each worker would train a different model",
                f"take the gradients with tape.gradient; or {ALONE}",
            )
        for condition in (operation for operation in graph.get_operations() if operation.type in ("If", "StatelessIf")):
            branches = {condition.get_attr(name).name for name in ("then_branch", "else_branch")}
            if branches & share.exchanging_graphs and share.flow().level(condition.inputs[0]) != flow.ALIKE:
                refuse(
                    "this train_step trains only under a condition on its batch, and workers could disagree about it",
                    f"take the gradients first, and base the condition on a metric's result(); or {ALONE}",
                )
        for loop in (one for one in graph.get_operations() if one.type in ("While", "StatelessWhile")):
            if loop.get_attr("body").name in share.exchanging_graphs and not share.flow().repeats_alike(loop):
                refuse(
                    "this train_step trains in a loop whose length depends on its batch, such as one over its examples",
                    f"take one gradient of the whole batch, or loop a fixed number of times; or {ALONE}",
                )

    def _name_what_is_unread(self, cause: str) -> None:
        loss = getattr(self._model, "loss", None)
        parts = [self._own, *(one for one in tf.nest.flatten(loss) if callable(one))]
        if not self._has_run and not all(private.is_keras(getattr(part, "__module__", "")) for part in parts):
            notices.once(
                f"{cause}, so hpcflow cannot read the step, and assumes that each loss is a mean over the batch",
                "if a loss is a sum or a ratio, use tf.shape(x)[0] for the batch size and leave run_eagerly off",
            )
