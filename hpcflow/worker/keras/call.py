"""The call of `fit` that a callback is part of.

Keras shows a callback neither its fellows nor the input, and has no way to start within an epoch. All that this package
takes from `fit`'s own frame is here.
"""

import hashlib
import inspect
from typing import Any, Dict, List, Optional

import numpy as np
import tensorflow as tf

_SAMPLED_ROWS = 64


def _frames() -> List[Any]:
    frames, frame = [], inspect.currentframe()
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _fits_variables() -> Dict[str, Any]:
    """Empty before TensorFlow 2.2, whose loops are others."""
    fits = (frame.f_locals for frame in _frames() if frame.f_code.co_name == "fit")
    return next((found for found in fits if "data_handler" in found or "epoch_iterator" in found), {})


def list_holding(callback: Any) -> Any:
    """The CallbackList that is calling it, or None."""
    for frame in _frames():
        owner = frame.f_locals.get("self") if frame.f_code.co_name in ("on_train_begin", "_call_begin_hook") else None
        if type(owner).__name__.endswith("CallbackList") and any(one is callback for one in owner.callbacks):  # type: ignore[union-attr]
            return owner
    return None


def current_iterator() -> Any:
    return _fits_variables().get("iterator")


class Call:
    """Made during `on_train_begin`, when `ours` is the last of `holder`'s callbacks."""

    def __init__(self, ours: Any, holder: Any) -> None:
        self.ours, self.holder, self.model = ours, holder, ours.model
        self.others = [one for one in holder.callbacks if one is not ours]
        variables, params = _fits_variables(), ours.params or {}
        #: Whether its steps go through `model.train_function`, as they do from TensorFlow 2.4 on.
        self.can_replay = bool(variables) and "train_function" not in variables
        self.first_epoch = int(variables.get("initial_epoch", 0))
        self.epochs = int(params.get("epochs") or 0)
        self.steps = int(params["steps"]) if params.get("steps") else None
        self.reads_dataset = isinstance(variables.get("x"), tf.data.Dataset)
        #: Tells one set of arrays from another. None for any other input.
        self.arrays = _digest([variables.get("x"), variables.get("y")]) if variables else None
        self.may_shuffle = self.reads_dataset or bool(variables.get("shuffle"))

    def mute_others(self) -> None:
        self.holder.callbacks = [self.ours]

    def unmute_others(self) -> None:
        self.holder.callbacks = [*self.others, self.ours]

    def steps_per_call(self) -> int:
        """Keras 2 lowers its variable for an epoch's last call."""
        count = getattr(self.model, "_steps_per_execution", None)
        return int(getattr(self.model, "steps_per_execution", 1) if count is None else count.numpy())

    def start_at(self, epoch: int) -> None:
        """Through the hooks of Keras's own BackupAndRestore, which this overrules. TensorFlow 1 has none."""
        model = self.model
        if hasattr(model, "_initial_epoch"):
            model._initial_epoch = epoch or None
        elif hasattr(model, "_maybe_load_initial_counters_from_ckpt"):
            model.__dict__["_maybe_load_initial_counters_from_ckpt"] = lambda _, given: (max(given, epoch), 0)
        else:
            model.__dict__["_maybe_load_initial_epoch_from_ckpt"] = lambda given, *_: max(given, epoch)

    def end(self) -> None:
        if hasattr(self.model, "_initial_epoch"):
            self.model._initial_epoch = None
        for name in ("_maybe_load_initial_counters_from_ckpt", "_maybe_load_initial_epoch_from_ckpt"):
            self.model.__dict__.pop(name, None)


def _digest(inputs: Any) -> Optional[str]:
    digest, arrays = hashlib.sha256(), [one for one in tf.nest.flatten(inputs) if one is not None]
    if not all(isinstance(one, (np.ndarray, tf.Tensor)) and len(one.shape) for one in arrays):
        return None
    for array in arrays:
        rows = np.asarray(array[:: max(1, array.shape[0] // _SAMPLED_ROWS)])
        digest.update(repr(rows.tolist()).encode() if rows.dtype == object else rows.tobytes())
    return digest.hexdigest()[:16]
