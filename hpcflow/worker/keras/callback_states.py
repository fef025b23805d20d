"""Keeps the state of a `fit`'s other callbacks."""

import collections
import glob
import os
import shutil
from typing import Any, Dict, List, Optional

import tensorflow as tf

from hpcflow.worker.keras import notices, store

# Keras's own callbacks, with the attributes that hold their state in any release.
_KNOWN = {
    "EarlyStopping": ("wait", "stopped_epoch", "best", "best_weights", "best_epoch"),
    "ModelCheckpoint": ("best", "epochs_since_last_save", "_batches_seen_since_last_saving", "_last_batch_seen"),
    "ReduceLROnPlateau": ("best", "wait", "cooldown_counter"),
    "History": ("history", "epoch"),
    "CSVLogger": ("keys",),
    "SwapEMAWeights": ("_ema_weights_in_model",),
    **dict.fromkeys(["LearningRateScheduler", "TerminateOnNaN", "TensorBoard", "RemoteMonitor"], ()),
    **dict.fromkeys(["ProgbarLogger", "BaseLogger", "BackupAndRestore"], ()),
}
_NEVER = ("params", "min_delta")  # Keras 3 turns the latter's sign once in each process.


def _is_keras_own(kind: type) -> bool:
    return kind.__name__ in _KNOWN and any(part in ("keras", "tf_keras") for part in kind.__module__.split(".")[:3])


def _known_as(callback: Any) -> Optional[str]:
    return next((kind.__name__ for kind in type(callback).__mro__ if _is_keras_own(kind)), None)


def _snapshot(value: Any) -> Any:
    """Enough to see a change by, without copying arrays."""
    if isinstance(value, dict):
        return [_snapshot(item) for item in value.items()]
    return [_snapshot(part) for part in value] if isinstance(value, (list, tuple)) else value


def _same(before: Any, now: Any) -> bool:
    if isinstance(before, list) and isinstance(now, list):
        return len(before) == len(now) and all(map(_same, before, now))
    return before is now or (type(before) is type(now) and isinstance(now, (int, float, str)) and before == now)


class CallbackStates:
    """Made once every callback has had its `on_train_begin`."""

    def __init__(self, callbacks: List[Any]) -> None:
        counts: Dict[str, int] = collections.Counter()
        self.by_name = {}
        for callback in callbacks:
            counts[type(callback).__name__] += 1
            self.by_name[f"{type(callback).__name__} {counts[type(callback).__name__]}"] = callback
        # Of a callback that we do not know, what has changed since then is state, and the rest is its settings.
        self._at_start = {
            name: {key: _snapshot(value) for key, value in vars(callback).items()}
            for name, callback in self.by_name.items()
            if not _is_keras_own(type(callback))
        }
        self._logs = {name: one for name, one in self.by_name.items() if _known_as(one) == "CSVLogger"}
        self.appends_to_a_log = any(logger.append for logger in self._logs.values())

    def name_the_unknown(self) -> None:
        for name in self._at_start:
            kind = type(self.by_name[name])
            if not kind.__module__.startswith(("horovod.", "hpcflow.")):
                notices.once(
                    f"after a restart, the callback {kind.__name__} keeps only its plain values and arrays",
                    "if it has other state, such as a closure, an object or an open file, save and restore that too",
                )

    def read(self) -> Dict[str, Any]:
        return {name: self._attributes(name, callback) for name, callback in self.by_name.items()}

    def _attributes(self, name: str, callback: Any) -> Dict[str, Any]:
        now, start = vars(callback), self._at_start.get(name)
        state = {key: now[key] for key in _KNOWN.get(_known_as(callback) or "", ()) if key in now}
        if start is not None:
            changed = [key for key in now if key not in start or not _same(start[key], _snapshot(now[key]))]
            state.update({key: now[key] for key in changed if key not in _NEVER and store.is_storable(now[key])})
        return state

    def write(self, states: Dict[str, Any]) -> None:
        for name, callback in self.by_name.items():
            vars(callback).update(states.get(name, {}))

    def read_files(self, starting: bool = False) -> Dict[str, str]:
        """The text of each CSV log, and the place of each best model."""
        files = {name: "" if starting and not one.append else _text(one.filename) for name, one in self._logs.items()}
        for name, callback in self.by_name.items():
            if _known_as(callback) == "ModelCheckpoint" and callback.save_best_only:
                files[name] = str(callback.filepath)
        return files

    def mend_files(self, files: Dict[str, str], repeated_epoch: Optional[int]) -> None:
        for name, callback in self.by_name.items():
            if name in files and name in self._logs:
                _mend_log(callback, files[name], repeated_epoch)
            elif name in files:
                _bring_best_model(files[name], str(callback.filepath))

    def end(self) -> None:
        """A CSVLogger that is used again starts its file anew, with a header."""
        for logger in self._logs.values():
            logger.append_header = True


def _gfile() -> Any:
    """As Keras's, it reads buckets too."""
    return getattr(getattr(tf, "io", None), "gfile", None) or tf.gfile


def _text(path: str) -> str:
    try:
        with _gfile().GFile(path, "rb") as file:
            return str(file.read().decode("utf-8", "replace"))
    except tf.errors.NotFoundError:
        return ""


def _mend_log(logger: Any, saved: str, repeated_epoch: Optional[int]) -> None:
    """CSVLogger has just emptied its file or, if it appends, may have a row there that was written after the save."""
    now = _text(logger.filename) if logger.append else ""
    surplus = now[len(saved) :].splitlines() if now.startswith(saved) else []
    if 0 < len(surplus) <= (1 if saved else 2) and surplus[-1].startswith(f"{repeated_epoch}{logger.sep}"):
        with _gfile().GFile(logger.filename, "wb") as file:
            file.write(saved.encode())
        now = saved
    elif saved.startswith(now):  # Otherwise the file has rows of others, and stays as it is.
        logger.csv_file.write(saved[len(now) :])
        logger.csv_file.flush()
        now = saved
    logger.append_header = not now


def _bring_best_model(before: str, now: str) -> None:
    """Its path may hold the time or the attempt, and no later epoch need be better."""
    if before == now:
        return
    if "{" in before:
        notices.say(
            f"the best model so far is at {before}, not at {now}", "give ModelCheckpoint a path that never changes"
        )
        return
    parts = [path for end in ("", ".index", ".data-*") for path in glob.glob(glob.escape(before) + end)]
    for path in parts:
        target = now + path[len(before) :]
        if not os.path.exists(target):
            os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
            (shutil.copytree if os.path.isdir(path) else shutil.copy2)(path, target)
