"""Reads and writes all the variables that a model's training depends on."""

import sys
from typing import Any, Dict, Iterator, List, Set

import numpy as np
import tensorflow as tf

Groups = Dict[str, List[Any]]
# Objects that hold variables but are no layers, by the names of their classes.
_HOLDERS = ("Optimizer", "LossScale", "Generator", "Schedule", "GradientAggregation")


def read(variable: Any) -> Any:
    return np.asarray(variable.numpy() if tf.executing_eagerly() else tf.keras.backend.get_value(variable))


def _write(variable: Any, value: Any) -> None:
    if tf.executing_eagerly():
        variable.assign(value)
    else:
        tf.keras.backend.set_value(variable, value)


def _storable(value: Any) -> Any:
    """A lookup layer's vocabulary is no array of numbers, and training does not change it."""
    value = np.asarray(value)
    return np.zeros(0) if value.dtype == object else value


def _as_before(stored: Any, now: Any) -> Any:
    """NumPy stores bfloat16 as raw bytes."""
    now = np.asarray(now)
    return now if now.dtype == object else stored.view(now.dtype) if stored.dtype.kind == "V" else stored


def _of_optimizer(optimizer: Any) -> List[Any]:
    variables = getattr(optimizer, "variables", None)
    if variables is None:
        return list(getattr(optimizer, "weights", []))
    return list(variables() if callable(variables) else variables)


def of_model(model: Any, kind: str = "weights") -> List[Any]:
    try:
        return list(getattr(model, kind))
    except ValueError:  # Keras 2, of a model that is not built yet
        return []


def of_training(model: Any) -> List[Any]:
    """The weights, and the variables of every optimizer."""
    optimizers = [value for _, value in sorted(vars(model).items()) if hasattr(value, "apply_gradients")]
    return [*of_model(model), *(variable for optimizer in optimizers for variable in _of_optimizer(optimizer))]


def read_main(model: Any) -> List[Any]:
    """The weights, then the variables of `model.optimizer`."""
    return [_storable(value) for value in model.get_weights()] + [read(one) for one in _of_optimizer(model.optimizer)]


def write_main(model: Any, state: List[Any]) -> bool:
    """False, with nothing written, if it does not fit."""
    weights = model.get_weights()
    if len(weights) + len(_of_optimizer(model.optimizer)) < len(state):
        _build_optimizer(model)
    if [value.shape for value in read_main(model)] != [value.shape for value in state]:
        return False
    model.set_weights([_as_before(stored, now) for stored, now in zip(state, weights)])
    write(_of_optimizer(model.optimizer), state[len(weights) :])
    return True


def _build_optimizer(model: Any) -> None:
    """An optimizer makes its variables at its first step, and not every resumed `fit` can take one beforehand."""
    optimizer, trainable = model.optimizer, model.trainable_weights
    if hasattr(optimizer, "build"):
        optimizer.build(trainable)
    elif hasattr(optimizer, "_create_slots"):
        optimizer.iterations  # noqa: B018 - reading it makes it
        optimizer._create_hypers()
        optimizer._create_slots(trainable)


def write(variables: List[Any], values: List[Any]) -> bool:
    """False, with nothing written, if they do not fit."""
    now = [read(variable) for variable in variables]
    if [value.shape for value in now] != [value.shape for value in values]:
        return False
    for variable, value, before in zip(variables, values, now):
        _write(variable, _as_before(value, before))
    return True


def others(model: Any, callbacks: Dict[str, Any]) -> Groups:
    """What `read_main` lacks: the learning rate, further optimizers, loss scales and seeds, by where they are found."""
    seen = {id(variable) for variable in (*model.weights, *_of_optimizer(model.optimizer))}
    layers = model._flatten_layers() if hasattr(model, "_flatten_layers") else [model]
    owners = [(f"{type(layer).__name__} {index}", layer) for index, layer in enumerate(layers)]
    groups = {}
    for private in (False, True):
        for place, owner in (*owners, *callbacks.items()):
            for name in sorted(name for name in vars(owner) if name.startswith("_") == private):
                # Keras keeps counters of its own under private names, which must not be put back.
                value = list(_holders_in(vars(owner)[name])) if private else vars(owner)[name]
                groups[f"{place}.{name}"] = list(_variables_in(value, seen))
    groups["the layers' seeds"] = list(_variables_in(list(model.variables), seen))
    groups["each replica's statistics"] = [part for weight in model.weights for part in _replicas_own(weight)]
    for name, generator in _global_generators().items():
        groups[name] = list(_variables_in(generator, seen))
    return {name: variables for name, variables in groups.items() if variables}


def of_metrics(model: Any) -> Groups:
    """What the running epoch's figures are made of."""
    return {
        f"the metric {one.name} {index}": [part for total in one.variables for part in _replicas_own(total) or [total]]
        for index, one in enumerate(model.metrics)
    }


def _replicas_own(variable: Any) -> List[Any]:
    """Under a strategy some variables differ between the replicas, and reading one gives only their mean or sum."""
    variable = getattr(variable, "_value", variable)  # Keras 3 wraps TensorFlow's.
    differs = getattr(getattr(variable, "synchronization", None), "name", None) == "ON_READ"
    return list(getattr(variable, "values", [])) if differs else []


def is_seed(group: str) -> bool:
    return "seed" in group or "generator" in group.rpartition(".")[2]


def _global_generators() -> Dict[str, Any]:
    """Those that have been used."""
    tensorflows = sys.modules.get("tensorflow.python.ops.stateful_random_ops")
    keras_state = sys.modules.get("keras.src.backend.common.global_state")
    return {
        "TensorFlow's global generator": getattr(tensorflows, "global_generator", None),
        "Keras's global generator": keras_state and keras_state.get_global_attribute("global_seed_generator"),
    }


def _is_holder(value: Any) -> bool:
    names = [kind.__name__ for kind in type(value).__mro__]
    return "Layer" not in names and hasattr(value, "__dict__") and any(p in name for name in names for p in _HOLDERS)


def _holders_in(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _holders_in(part)
    elif _is_holder(value):
        yield value


def _variables_in(value: Any, seen: Set[int]) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _variables_in(part, seen)
    elif id(value) in seen or type(value).__name__ == "_UnreadVariable":
        return  # In a graph, that is an assignment, such as an optimizer's update. Reading it would run it.
    elif isinstance(value, tf.Variable) or (type(value).__name__.endswith("Variable") and hasattr(value, "assign")):
        seen.add(id(value))
        if value.dtype != "string":
            yield value
    elif _is_holder(value):
        seen.add(id(value))
        if hasattr(value, "apply_gradients"):
            yield from _variables_in(_of_optimizer(value), seen)
        yield from _variables_in([part for _, part in sorted(vars(value).items())], seen)
