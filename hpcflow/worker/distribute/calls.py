"""Stands in for a model's `fit`, `evaluate` and their kin. Keras's own loops then run, on other steps and inputs."""

import contextlib
import inspect
import os
import re
from typing import Any, Callable, Iterator, List, Optional

import tensorflow as tf

from hpcflow.worker.distribute import callbacks, chance, feed, private, runtime, sequences, weights
from hpcflow.worker.distribute import share as shares
from hpcflow.worker.distribute.link import link
from hpcflow.worker.distribute.meeting import meeting
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.distribute.step import Step
from hpcflow.worker.format import records
from hpcflow.worker.format.conventions import ALONE, FIRST_TO_DISTRIBUTE
from hpcflow.worker.keras import notices

Call = Callable[..., Any]
_STEPS = ("train_step", "test_step")


class _Inputs:
    """Of one call, in the order in which Keras makes datasets of them: each Sequence that is loaded in turns."""

    def __init__(self, in_turns: List[Any]) -> None:
        self.in_turns = in_turns
        self.feeds: List[feed.Feed] = []


_calls: List[Optional[_Inputs]] = []  # None for a call whose datasets are left as they are
_models: List[Any] = []  # whose steps are stood in for
_has_begun = False


def fit(original: Call, model: Any, *given: Any, **named: Any) -> Any:
    call = _bound(original, model, given, named)
    _begin(model, "fit")
    callbacks.surround(model, call.arguments)
    with _sharing(model, _inputs(call.arguments, "x", "validation_data")), _naming_fixed_sizes():
        chance.set_alike_in_graphs(private.is_keras_2(model))
        history = original(*call.args, **call.kwargs)
    meeting().agree("the end of fit")  # Whatever a callback has written is whole by now.
    return history


def evaluate(original: Call, model: Any, *given: Any, **named: Any) -> Any:
    if any(model is other for other in _models):
        weights.average_statistics(model)
    else:
        _begin(model, "evaluate")
        weights.take_from_first(model)
    if private.is_for_fit(named):
        return original(model, *given, **named)
    call = _bound(original, model, given, named)
    if call.arguments.get("callbacks"):
        callbacks.surround(model, call.arguments)
    with _sharing(model, _inputs(call.arguments, "x")):
        return original(*call.args, **call.kwargs)


def on_batch(original: Call, model: Any, *given: Any, **named: Any) -> Any:
    _begin(model, original.__name__)
    with _sharing(model, None):
        return original(model, *given, **named)


def predict(original: Call, *given: Any, **named: Any) -> Any:
    """Each rank predicts all of it, so the answer is whole, and a rank may call it by itself."""
    _calls.append(None)
    try:
        return original(*given, **named)
    finally:
        _calls.pop()


def other_backend(original: Call, *given: Any, **named: Any) -> None:
    refuse("Keras is not on its TensorFlow backend", f"leave KERAS_BACKEND unset, or set it to tensorflow; or {ALONE}")


def dataset(original: Call, strategy: Any, whole: Any, *given: Any, **named: Any) -> Any:
    """Keras hands each input to the strategy once it is a dataset, whatever it was before."""
    inputs = _calls[-1] if _calls else None
    if inputs is None:
        return original(strategy, whole, *given, **named)
    chance.set_alike_in_graphs(False)
    in_turns = inputs.in_turns.pop(0) if inputs.in_turns else None
    if in_turns is not None:
        in_turns.start()
    ahead = tf.data.AUTOTUNE if in_turns is None else 2 * meeting().size
    shared, made = feed.shared_out(whole, ahead, private.is_keras_2(_models[-1]))
    inputs.feeds.append(made)
    return shared


def _bound(original: Call, model: Any, given: Any, named: Any) -> Any:
    return inspect.signature(original).bind(model, *given, **named)


def _inputs(arguments: Any, *names: str) -> _Inputs:
    in_threads = arguments.get("workers", 1) > 1 or bool(arguments.get("use_multiprocessing"))
    in_turns = [sequences.in_turns(arguments.get(name), in_threads) for name in names]
    arguments.update({name: one for name, one in zip(names, in_turns) if one is not None})
    return _Inputs(in_turns)


def _begin(model: Any, name: str) -> None:
    global _has_begun
    obstacle = _obstacle(model)
    if obstacle:
        refuse(*obstacle)
    tf.constant(0)  # The others must not look for this rank's runtime before it has started.
    meeting().agree(f"a call of {name}")
    link()
    if not _has_begun:
        _has_begun = True
        records.add_training_facts(**{records.DISTRIBUTED: True})
    if getattr(model, "jit_compile", False):
        model.jit_compile = False
        notices.once(
            "XLA (jit_compile) is turned off, because it cannot compile the communication between workers",
            "none is needed, but compare the speed with one worker, which still uses XLA",
        )


def _obstacle(model: Any) -> Optional[List[str]]:
    if os.getpid() != runtime.PID or shares.current():
        return ["the script trains in a child process, or from within another model's step", ALONE]
    if _release(tf.__version__) < _release(FIRST_TO_DISTRIBUTE):
        return [
            f"it needs TensorFlow {FIRST_TO_DISTRIBUTE} or newer, and this is {tf.__version__}",
            "use a newer TensorFlow",
        ]
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return ["the script has turned eager execution off", f"leave it on; or {ALONE}"]
    if not type(model.distribute_strategy).__name__.startswith("_Default"):
        name = type(model.distribute_strategy).__name__
        return [
            f"the model is under a {name} already",
            "remove the strategy from the script, or leave out --distribute",
        ]
    if not private.is_keras(type(model).make_train_function.__module__):
        return [f"{type(model).__name__} overrides make_train_function", f"override only train_step; or {ALONE}"]
    stateful = next((layer for layer in private.layers_of(model) if private.keeps_rows(layer)), None)
    if stateful is not None:
        return [f"the layer {stateful.name} is stateful, and so needs every row of each batch", ALONE]
    return None


def _release(version: str) -> List[int]:
    return [int(part) for part in version.split(".")[:2]]


@contextlib.contextmanager
def _sharing(model: Any, inputs: Optional[_Inputs]) -> Iterator[None]:
    is_outermost = not any(model is other for other in _models)
    before = {name: vars(model)[name] for name in _STEPS if name in vars(model)}
    if is_outermost:
        vars(model).update({name: Step(model, name).stand_in() for name in _STEPS})
    _calls.append(inputs)
    _models.append(model)
    try:
        yield
    finally:
        _calls.pop()
        _models.pop()
        chance.set_alike_in_graphs(False)
        for made in inputs.feeds if inputs else ():
            made.close()
        for name in _STEPS:
            del vars(model)[name]
        vars(model).update(before)


@contextlib.contextmanager
def _naming_fixed_sizes() -> Iterator[None]:
    try:
        yield
    except tf.errors.InvalidArgumentError as failure:
        if re.search("(?i)shape|dimension", failure.message):
            notices.say(
                "under --distribute a step gets only this worker's share of the batch",
                "if a fixed batch size in your code causes the error below, replace it with tf.shape(x)[0]",
            )
        raise
