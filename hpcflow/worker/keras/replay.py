"""Brings a resumed `fit`'s input to where it was.

`fit` starts from its beginning, with the other callbacks muted and steps that only read their batch. That repeats every
shuffle of a seeded script, whatever the input's kind. The first step is a real one, so that the model, its optimizers
and its metrics make their variables; the checkpoint then overwrites all that it changed.
"""

import contextlib
import shutil
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

import tensorflow as tf

from hpcflow.worker import distribute
from hpcflow.worker.keras import notices, store
from hpcflow.worker.keras.call import Call
from hpcflow.worker.keras.team import Team
from hpcflow.worker.supervision import interruption, placement, watchdog

LONGEST_SECONDS = 120.0
_SWAPPED = ("train_function", "test_function", "evaluate")


def budget_seconds() -> float:
    """For reading again, in one attempt."""
    return min(LONGEST_SECONDS, interruption.time_limit_seconds() / 8)


def _place_of_input(checkpoint: Path, number: int) -> Path:
    """Under --distribute it holds shares of batches, which suit only as many workers."""
    sharers = f"-of-{placement.planned_workers()}" if distribute.active() else ""
    return store.beside(checkpoint) / f"input-{placement.rank()}-{number}{sharers}"


def save_input(checkpoint: Path, number: int, iterator: Any) -> None:
    """For a pipeline that would take long to read again. tf.data cannot save every kind."""
    target = _place_of_input(checkpoint, number)
    for former in target.parent.glob(f"input-{placement.rank()}-*"):
        shutil.rmtree(str(former), ignore_errors=True)
    if isinstance(iterator, tf.data.Iterator):
        with contextlib.suppress(tf.errors.OpError, OSError):
            tf.train.Checkpoint(iterator=iterator).write(f"{target}.partial/state")
            Path(f"{target}.partial").rename(target)


class _Pace:
    """How long a number of batches will take, going by those so far."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._started = total, 0, 0.0

    def estimate(self) -> Optional[float]:
        """Call it for each batch. It answers at the same batches on every rank."""
        self._done += 1
        if self._done == 2:  # The first has filled the shuffle buffers.
            self._started = time.monotonic()
        if self._done < 4 or self._done & (self._done - 1):
            return None
        elapsed = time.monotonic() - self._started
        return elapsed / (self._done - 2) * self._total if elapsed > min(1.0, budget_seconds()) else 0.0


class Replay:
    spent_seconds = 0.0  # by the earlier fits of this process

    def __init__(self, call: Call, team: Team, checkpoint: Path, progress: Dict[str, Any], logs: Any) -> None:
        self._call, self._team, self._logs = call, team, logs
        self._last_epoch, self._last_calls = progress["epoch"], progress["calls"]
        self._lengths: Dict[int, int] = dict(progress["lengths"])
        self._saved_input = _place_of_input(checkpoint, progress["number"])
        self._has_saved_input, self._is_alone = self._saved_input.exists(), not team.reads_together
        if team.reads_together:
            self._has_saved_input = team.total([self._has_saved_input])[0] == team.size
        earlier: List[int] = [self._length(epoch) or 0 for epoch in range(call.first_epoch, self._last_epoch)]
        self._earlier, self._within = _Pace(sum(earlier)), _Pace(self._last_calls)
        self._reads_earlier = self._reads_within = True
        self._reads_until_epoch = -1
        self._epoch, self._calls, self._started = 0, 0, time.monotonic()
        own = vars(call.model)
        self._before = {name: own[name] for name in _SWAPPED if name in own}
        self._first_step = call.model.train_function
        own.update(train_function=self._train, test_function=self._read)
        call.mute_others()

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._calls = epoch, 0

    def end(self) -> None:
        own = vars(self._call.model)
        for name in _SWAPPED:
            own.pop(name, None)
        own.update(self._before)
        self._call.unmute_others()
        Replay.spent_seconds += time.monotonic() - self._started

    def _length(self, epoch: int) -> Optional[int]:
        steps = self._call.steps
        return self._lengths.get(epoch) or (steps and -(-steps // self._call.steps_per_call()))

    def _train(self, iterator: Any) -> Any:
        watchdog.note_step()
        within = self._epoch >= self._last_epoch
        if self._first_step:
            step, self._first_step = self._first_step, None
            step(iterator)
        elif (within and self._wants_within(iterator)) or (not within and self._wants_earlier()):
            self._read(iterator)
        elif not within and self._calls == self._length(self._epoch):  # Keras does not know how long the input is.
            raise StopIteration
        self._calls += 1
        return dict(self._logs)

    def _read(self, iterator: Any) -> Dict[str, Any]:
        next(iterator)
        for _ in range(self._call.steps_per_call() - 1):
            next(iterator, None)
        return {}

    def _too_long(self, estimate: Optional[float], limit: float) -> bool:
        if estimate is None:
            return False
        return estimate > limit if self._is_alone else bool(self._team.total([estimate > limit])[0])

    def _wants_earlier(self) -> bool:
        left = max(budget_seconds() - Replay.spent_seconds, 0.0)
        if self._reads_earlier and self._length(self._epoch) and self._too_long(self._earlier.estimate(), left):
            self._reads_earlier = False
            # Keras 2 reads arrays through one iterator for all epochs, which has to be left at an epoch's start.
            self._reads_until_epoch = self._epoch if self._call.arrays else -1
            vars(self._call.model)["evaluate"] = lambda *_, **__: {}
            notices.say(
                "reading the input of the finished epochs again would take too long. From now on, its order and "
                "random augmentation may differ from those of a training that was not interrupted",
                "none is needed, unless the result must be exactly the same",
            )
        return self._reads_earlier or self._epoch == self._reads_until_epoch

    def _wants_within(self, iterator: Any) -> bool:
        if not self._reads_within:
            return False
        estimate = self._within.estimate()
        slow = not self._reads_earlier or self._too_long(estimate, budget_seconds())
        if slow and self._has_saved_input:
            self._has_saved_input = False
            self._reads_within = not self._restored(iterator)
            self._is_alone = True  # A rank whose file was damaged reads on, and must not wait for the others.
        # An input of unknown length has to be read, or its epoch would never end.
        elif self._call.steps and self._too_long(estimate, interruption.time_limit_seconds() / 4):
            self._reads_within = False
            notices.say(
                "this input cannot be saved, and reading it up to the interruption would take too long. The rest "
                "of this epoch has the right number of steps, but repeats some examples and skips others",
                "ask for more --time, or use a tf.data pipeline that has no generator in it",
            )
        return self._reads_within

    def _restored(self, iterator: Any) -> bool:
        try:
            tf.train.Checkpoint(iterator=iterator).read(str(self._saved_input / "state")).assert_consumed()
        except (tf.errors.OpError, AssertionError, ValueError):
            shutil.rmtree(str(self._saved_input), ignore_errors=True)
            return False
        return True
