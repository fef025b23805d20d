"""The Keras callback, for tf.keras from TensorFlow 1.9 on and for Keras 3."""

import time
from typing import Any, Dict, MutableMapping, Optional

import tensorflow as tf

from hpcflow.worker import logbook
from hpcflow.worker.format import records
from hpcflow.worker.keras import base, call, checkpoint_names, notices
from hpcflow.worker.keras.base import Base
from hpcflow.worker.keras.resumable import ResumableFit
from hpcflow.worker.keras.team import team_of
from hpcflow.worker.supervision import watchdog


class Pulse(Base):
    """Shows `--stall-limit` that steps are being taken."""

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        watchdog.note_step()

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        watchdog.note_step()


class EpochLog(Base):
    """Only logs. With no hook for a batch, it leaves Keras 3 free to run ahead of the GPU."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Optional[Dict[str, Any]] = None) -> None:
        _log(epoch, time.monotonic() - self._started, logs, is_unasked=True)


class Callback(Pulse):
    """Those that a script makes are told apart by the order in which they were made. We add others to a model."""

    def __init__(self, checkpoint: bool, added_to: Any = None) -> None:
        super().__init__()
        added = added_to is not None
        self.checkpoint, self._added = checkpoint and records.in_a_run(), added
        self._model_digest = checkpoint_names.digest_of(added_to) if added else None
        # TensorFlow 1 has to be told its first epoch before `fit` begins, and so needs the name now.
        self._name = (
            checkpoint_names.of_new_callback() if self.checkpoint and (not added or _is_tensorflow_1()) else None
        )
        saved = (checkpoint_names.first_progress(self._name) if self._name else None) or {"epoch": 0}
        #: The epochs that are done already, or all if it stopped early. Only TensorFlow 1 needs it passed to `fit`.
        self.initial_epoch = saved["epochs"] if saved.get("stopped") else saved["epoch"]
        self._holder: Any = None
        self._fit: Optional[ResumableFit] = None
        self._started = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.checkpoint:
            return
        if self._holder is None:
            # We must come after all others, Keras's own History among them. So this is called once more, last.
            self._holder = call.list_holding(self)
            if self._holder is not None:
                self._holder.callbacks.append(self)
            else:
                notices.once(
                    "this training is not a call of fit, so it saves no checkpoints", "use worker.should_stop()"
                )
            return
        this, self._holder = call.Call(self, self._holder), None
        this.unmute_others()
        team = team_of(self.model, this.others, on_every_rank=not self._added)
        signature = {"model": self._model_digest, "data": this.arrays}
        path = (
            checkpoint_names.for_callback(self._name, team)
            if self._name
            else checkpoint_names.for_unedited_script(signature, team)
        )
        self._fit = ResumableFit(this, team, path, signature)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.monotonic()
        if self._fit:
            self._fit.begin_epoch(epoch)

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        watchdog.note_step()
        if self._fit:
            self._fit.end_step(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Optional[Dict[str, Any]] = None) -> None:
        if not records.in_a_run() or (self._fit and self._fit.replaying and self._fit.end_replayed_epoch(logs)):
            return
        _log(epoch, time.monotonic() - self._started, logs, self._added)
        if self._fit:
            self._fit.end_epoch(logs)

    def on_train_end(self, logs: Any = None) -> None:
        if self._fit:
            self._fit.end()
        self._fit = None


def _log(epoch: int, seconds: float, logs: Optional[Dict[str, Any]], is_unasked: bool) -> None:
    logbook.add({"epoch_seconds": seconds}, logs or {}, {"epoch": epoch + 1}, is_unasked=is_unasked)


def _is_tensorflow_1() -> bool:
    return str(tf.__version__).startswith("1.")


def add_to(model: Any, arguments: MutableMapping[str, Any], checkpoint: bool) -> None:
    """To the arguments of a call of `fit`, unless the script has seen to it."""
    given = base.callbacks_in(arguments)
    if hasattr(arguments.get("callbacks"), "callbacks"):
        if checkpoint and not any(isinstance(one, Callback) and one.checkpoint for one in given):
            notices.once(
                "a fit that is given a CallbackList saves no checkpoints", "pass its callbacks as a plain list"
            )
        return
    if any(isinstance(one, Callback) and (one.checkpoint or not checkpoint) for one in given):
        return
    ours = Callback(checkpoint, added_to=model) if checkpoint else Pulse()
    arguments["callbacks"] = [*(one for one in given if not isinstance(one, Callback)), ours]  # Ours logs too.
    if getattr(ours, "initial_epoch", 0):
        arguments["initial_epoch"] = max(ours.initial_epoch, arguments.get("initial_epoch", 0))


def add_log_to(model: Any, arguments: MutableMapping[str, Any]) -> None:
    theirs = base.callbacks_in(arguments)
    if not any(isinstance(one, (Callback, EpochLog)) for one in theirs):
        base.set_callbacks(model, arguments, [*theirs, EpochLog()])
