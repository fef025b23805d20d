"""The Keras callback, for tf.keras from TensorFlow 1.9 on and for Keras 3."""

import contextlib
import itertools
import sys
import time
from typing import Any, Dict, List, Optional

import numpy as np
import tensorflow as tf

from hpcflow.worker import checkpoints, interruption, placement, records
from hpcflow.worker.problem import Problem

_Base: Any = tf.keras.callbacks.Callback
_NUMBERS = itertools.count(1)


class Callback(_Base):  # type: ignore[misc]
    """Use one for each call of `fit`: they are told apart by the order in which they were made."""

    def __init__(self, checkpoint: bool) -> None:
        super().__init__()
        self._supports_tf_logs = True  # Or Keras would fetch every batch's logs from the GPU for us.
        self._path = checkpoints.path_of(f"keras-{next(_NUMBERS)}") if checkpoint and records.in_a_run() else None
        self._saved = checkpoints.load(self._path) if self._path else None
        #: The epochs that are done already. Only TensorFlow 1 needs it passed to `fit`.
        self.initial_epoch = self._saved.position.epoch if self._saved else 0
        self._done = self.initial_epoch
        self._steps = 0
        self._started = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._path:
            return
        self._listener = interruption.Listener()
        if self._saved:
            self._restore(self._saved.state)
            self._saved = None
            self._skip_finished_epochs()
        if "checkpoint" not in records.training_facts():
            records.add_training_facts(checkpoint=self._path.name, resumed_from_epoch=self.initial_epoch)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._path and epoch < self._done:
            message = f"training has reached epoch {self._done}, but fit starts at epoch {epoch}"
            raise Problem(message, "make a new callback for each fit, and pass initial_epoch=callback.initial_epoch")
        self._started = time.monotonic()

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps += 1
        if (
            self._path
            and self._steps % interruption.STEPS_BETWEEN_QUESTIONS == 0
            and self._anyone(self._listener.heard)
        ):
            # Keras cannot start within an epoch, so this one is begun again, from these weights.
            self._save()
            self._anyone(True)  # Nobody leaves before the checkpoint is written.
            self._listener.leave()

    def on_epoch_end(self, epoch: int, logs: Optional[Dict[str, Any]] = None) -> None:
        if not records.in_a_run():
            return
        metrics = {"epoch": epoch + 1, "epoch_seconds": time.monotonic() - self._started}
        for name, value in (logs or {}).items():
            with contextlib.suppress(TypeError, ValueError):  # A metric may be a whole array.
                metrics[name] = float(value)
        records.append_metrics(records.output_folder(), metrics)
        self._done = epoch + 1
        self._save()

    def on_train_end(self, logs: Any = None) -> None:
        if self._path:
            self._listener.close()
            for name in ("_maybe_load_initial_counters_from_ckpt", "_maybe_load_initial_epoch_from_ckpt"):
                self.model.__dict__.pop(name, None)

    def _save(self) -> None:
        if self._path:
            # Every rank reads, since under a tf.distribute strategy reading can be a collective.
            state = self.model.get_weights() + [_value(variable) for variable in self._optimizer_variables()]
            if placement.rank() == 0:
                checkpoints.save(self._path, checkpoints.Position(self._done), state)

    def _optimizer_variables(self) -> List[Any]:
        optimizer = self.model.optimizer
        variables = getattr(optimizer, "variables", None)
        return list(optimizer.weights if variables is None else variables() if callable(variables) else variables)

    def _restore(self, state: List[Any]) -> None:
        weights = self.model.get_weights()
        if len(weights) + len(self._optimizer_variables()) < len(state):
            self._build_optimizer()
        variables = self._optimizer_variables()
        shapes = [value.shape for value in weights] + [_value(variable).shape for variable in variables]
        if shapes != [value.shape for value in state]:
            raise Problem(
                f"the checkpoint {self._path} does not fit this model and optimizer",
                "build the model before fit, with an input shape; if you changed it, move the checkpoint away",
            )
        self.model.set_weights(state[: len(weights)])
        for variable, value in zip(variables, state[len(weights) :]):
            if tf.executing_eagerly():
                variable.assign(value)
            else:
                tf.keras.backend.set_value(variable, value)

    def _build_optimizer(self) -> None:
        """An optimizer makes its variables at its first step, which is too late to restore them."""
        optimizer, trainable = self.model.optimizer, self.model.trainable_weights
        if hasattr(optimizer, "build"):
            optimizer.build(trainable)
        elif hasattr(optimizer, "_create_slots"):
            optimizer.iterations  # noqa: B018 - reading it makes it
            optimizer._create_hypers()
            optimizer._create_slots(trainable)

    def _skip_finished_epochs(self) -> None:
        """No Keras lets a callback choose the first epoch but through the hooks of its own BackupAndRestore."""
        model, first = self.model, self.initial_epoch
        if hasattr(model, "_initial_epoch"):
            model._initial_epoch = first
        elif hasattr(model, "_maybe_load_initial_counters_from_ckpt"):
            model.__dict__["_maybe_load_initial_counters_from_ckpt"] = lambda _, given: (max(given, first), 0)
        else:
            model.__dict__["_maybe_load_initial_epoch_from_ckpt"] = lambda given, *_: max(given, first)

    def _anyone(self, mine: Any) -> bool:
        """Whether it is true on any rank."""
        horovod = sys.modules.get("horovod.tensorflow")
        if placement.planned_workers() == 1:
            return bool(mine)
        if horovod and tf.executing_eagerly():
            return bool(horovod.allreduce(tf.constant(float(bool(mine)))).numpy() > 0)
        if horovod:  # In graph mode, each call of Horovod's would add to the graph.
            from mpi4py import MPI

            return bool(MPI.COMM_WORLD.allreduce(int(bool(mine))))
        strategy = getattr(self.model, "distribute_strategy", None)
        if strategy is None or strategy.num_replicas_in_sync == 1:
            return bool(mine)
        return bool(strategy.reduce("SUM", strategy.run(lambda: tf.constant(float(bool(mine)))), axis=None) > 0)


def _value(variable: Any) -> Any:
    return np.asarray(variable.numpy() if tf.executing_eagerly() else tf.keras.backend.get_value(variable))
