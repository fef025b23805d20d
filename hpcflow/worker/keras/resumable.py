"""One `fit` that saves as it goes, stops when told to, and goes on from its checkpoint."""

import contextlib
import copy
import math
import time
from pathlib import Path
from typing import Any, Dict, Optional

from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.keras import call as calls
from hpcflow.worker.keras import notices, randomness, replay, store, variables
from hpcflow.worker.keras.callback_states import CallbackStates
from hpcflow.worker.keras.team import Team
from hpcflow.worker.supervision import interruption

# Within an epoch. Validation cannot be interrupted, so there is a save before it unless the last one is recent.
_SAVE_SECONDS = 600


class ResumableFit:
    """A `call` is one of `model.train_function`: a step, or several with `steps_per_execution`."""

    def __init__(self, call: calls.Call, team: Team, path: Path, signature: Dict[str, Optional[str]]) -> None:
        self._call, self._team, self._path, self._model = call, team, path, call.model
        self._callbacks = CallbackStates(call.others)
        self._listener = interruption.Listener()
        self._random_at_start = randomness.read()
        self._first_step = contextlib.ExitStack()
        self._saved_at = self._asked_at = self._started_at = time.monotonic()
        self._calls_unasked, self._calls_between_questions = 0, 1
        self._epoch, self._calls = call.first_epoch, 0
        self._logs: Dict[str, Any] = {}
        self._replay: Optional[replay.Replay] = None
        self._state: Optional[store.State] = None
        self._restored = False
        now = {"workers": team.inputs, "steps": call.steps, "epochs": call.epochs, "signature": signature}
        fresh = {"epoch": 0, "calls": 0, "lengths": [], "stopped": False, "number": 0, "seconds": 0.0}
        saved = store.progress_in(path)
        self._progress: Dict[str, Any] = {**fresh, "first_epoch": call.first_epoch, **(saved or {}), **now}
        self._seconds_before = self._progress["seconds"]
        self._name_what_is_not_kept()
        if saved:
            self._resume(saved)
        elif self._callbacks.appends_to_a_log:  # So that a restart can tell the log's earlier rows from this fit's.
            store.save(path, self._progress, {"main": [], "files": self._callbacks.read_files(starting=True)}, team)
        facts = records.training_facts()
        done = max(facts.get("resumed_from_epoch", 0), self._progress["epoch"])
        records.add_training_facts(checkpoint=facts.get("checkpoint", path.name), resumed_from_epoch=done)

    @property
    def replaying(self) -> bool:
        return self._replay is not None

    def _name_what_is_not_kept(self) -> None:
        self._callbacks.name_the_unknown()
        if not self._call.can_replay:
            notices.once(
                "this Keras cannot start within an epoch, so an interrupted epoch starts again from the last "
                "checkpoint, with a different order and different random numbers",
                "make sure that an epoch fits in the time limit, or use TensorFlow 2.4 or newer",
            )
        elif self._call.may_shuffle and not self._team.shares_batches:  # Those ranks keep one seed for the run.
            randomness.name_missing_seed()

    # Going on

    def _resume(self, saved: Dict[str, Any]) -> None:
        call, progress, state = self._call, self._progress, store.load(self._path, self._team)
        if call.first_epoch > saved["epoch"] and state["main"] and not progress["stopped"]:
            message = f"fit starts at initial_epoch {call.first_epoch}, so the older {self._path.name} is not used"
            notices.say(message, "none is needed if the script has loaded its own checkpoint")
            progress.update(epoch=0, calls=0, lengths=[])
            return
        finished = progress["stopped"] or saved["epoch"] >= call.epochs
        self._callbacks.mend_files(state.get("files", {}), None if finished else max(saved["epoch"], call.first_epoch))
        if not state["main"]:
            return
        self._state = state
        self._allow_for_changes(saved, finished)
        if call.can_replay:
            call.start_at(0)
            self._replay = replay.Replay(call, self._team, self._path, progress, state.get("logs", {}))
        else:
            call.start_at(call.epochs if finished else saved["epoch"])
            self._restore()
        if self._team.rank == 0:
            # Not "epoch N", which the summary would take for the epoch of the next figure that the script prints.
            where = (
                f"(epochs done: {saved['epoch']}; steps of the next epoch: {progress['calls'] * call.steps_per_call()})"
            )
            print("hpcflow: this fit has finished already" if finished else f"hpcflow: this fit continues {where}")

    def _allow_for_changes(self, saved: Dict[str, Any], finished: bool) -> None:
        call, progress, fix = self._call, self._progress, "none is needed, unless the result must be exactly the same"
        if "number" not in saved:
            message = f"{self._path.name} is from an older hpcflow, and has only the weights and one optimizer"
            notices.say(f"{message}: callbacks and History are reset", fix)
            return
        if (saved["workers"], saved["steps"]) != (self._team.inputs, call.steps):
            share = (
                call.steps / saved["steps"] if call.steps and saved["steps"] else saved["workers"] / self._team.inputs
            )
            progress.update(calls=int(saved["calls"] * share), lengths=[])
            notices.say(
                "the workers or the steps of an epoch have changed, so the input is divided in another way", fix
            )
        if call.epochs < saved["epochs"]:
            message = (
                f"this fit had {saved['epochs']} epochs, and now has {call.epochs}, of which {saved['epoch']} are done"
            )
            notices.say(message, "if the script subtracts the epochs that it has done, give fit their total instead")
        if call.can_replay and call.first_epoch > saved["first_epoch"] and not finished:
            notices.once(
                "fit was given initial_epoch, so a shuffled or repeated input starts from its beginning",
                "leave initial_epoch out: only TensorFlow 1 needs it",
            )

    def _restore(self) -> None:
        assert self._state
        state, model, self._restored = self._state, self._model, True
        if not variables.write_main(model, state["main"]):
            raise Problem(
                f"the checkpoint {self._path} does not fit this model and optimizer",
                "build the model before fit, with an input shape; if you changed it, move the checkpoint away",
            )
        is_anothers = state.get("borrowed") and not self._team.shares_batches
        groups = variables.others(model, self._callbacks.by_name)
        groups.update(variables.of_metrics(model) if self._progress["calls"] else {})
        for name, values in state.get("variables", {}).items():
            if name.startswith("the metric") and not self._progress["calls"]:
                continue
            if is_anothers and variables.is_seed(name):  # Or all new ranks would draw rank 0's numbers.
                continue
            if not variables.write(groups.get(name, []), values):
                notices.once(
                    f"the variables of {name} do not match the checkpoint, so they are reset",
                    "build it before fit, and do not pass initial_epoch",
                )
        self._callbacks.write(copy.deepcopy(state.get("callbacks", {})))
        if "random" in state and not is_anothers:
            randomness.write(state["random"], self._random_at_start)

    def _wake(self, epoch: Optional[int] = None) -> None:
        """End the replay. The other callbacks hear now of the `epoch` that is under way."""
        assert self._replay
        if not self._restored:
            self._restore()
        self._replay.end()
        self._replay = None
        for callback in self._call.others if epoch is not None else []:
            callback.on_epoch_begin(epoch, {})
        if epoch == self._progress["epoch"] and self._progress["calls"]:
            self._restore()  # They have done so once before, and a scheduler may have changed the rate again.
        self._state, self._started_at = None, time.monotonic()

    # Keras's hooks

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._calls, progress = epoch, 0, self._progress
        if self._replay and (epoch, 0) >= (progress["epoch"], progress["calls"]):
            self._wake(epoch)
        elif self._replay:
            self._replay.begin_epoch(epoch)
        elif epoch < progress["epoch"]:
            message = f"training has reached epoch {progress['epoch']}, but fit starts at epoch {epoch}"
            raise Problem(message, "pass initial_epoch=callback.initial_epoch")
        if self._call.can_replay and epoch == self._call.first_epoch:
            self._first_step.enter_context(randomness.naming_stateful_operations())

    def end_step(self, step: int, logs: Any) -> None:
        self._first_step.close()
        self._calls, progress = self._calls + 1, self._progress
        if not self._replay:
            self._logs = logs or {}
            self._save_or_stop_if_due(is_last=bool(self._call.steps and step + 1 >= self._call.steps))
        elif (self._epoch, self._calls) == (progress["epoch"], progress["calls"]):
            self._wake(self._epoch)
        elif progress["stopped"] and [self._epoch, self._calls] == (progress["lengths"] or [None])[-1]:
            self._model.stop_training = True

    def end_replayed_epoch(self, logs: Any) -> bool:
        """False if it turns out to be the interrupted epoch, with an input that has become shorter."""
        progress = self._progress
        if self._epoch >= progress["epoch"]:
            self._wake(self._epoch)
            for callback in self._call.others:
                callback.on_epoch_end(self._epoch, logs)
            return False
        if self._epoch + 1 == progress["epoch"] and not progress["calls"]:
            self._restore()  # Now, since `fit` may go on to replace the weights by their moving average.
            self._model.stop_training = progress["stopped"]
        return True

    def end_epoch(self, logs: Any) -> None:
        self._logs = logs or {}
        self._progress["lengths"].append([self._epoch, self._calls])
        self._save(self._epoch + 1, 0, stopped=bool(getattr(self._model, "stop_training", False)))
        if self._team.total([self._heard()])[0]:
            self._listener.leave()

    def end(self) -> None:
        self._first_step.close()
        if self._replay:
            logs = (self._state or {}).get("logs", {})
            self._wake()
            for callback in self._call.others:
                callback.on_train_end(logs)
        self._listener.close()
        self._callbacks.end()
        self._call.end()

    # Saving and stopping

    def _heard(self) -> bool:
        return bool(self._listener.heard)

    def _save_or_stop_if_due(self, is_last: bool) -> None:
        """Signals reach the ranks at different steps, so all stop at the first question at which any has heard."""
        self._calls_unasked += 1
        if self._team.size > 1 and self._calls_unasked < self._calls_between_questions and not is_last:
            return
        now = time.monotonic()
        wanted = interruption.steps_until_the_next_question(self._calls_unasked, now - self._asked_at)
        due = now - self._saved_at > (interruption.SAVE_BEFORE_VALIDATION_SECONDS if is_last else _SAVE_SECONDS)
        ending = bool(getattr(self._model, "stop_training", False))  # Then the epoch's end is the place.
        mine = [self._heard(), due, ending, wanted]
        heard, any_due, any_ending, all_wanted = self._team.total(mine)
        self._calls_between_questions = math.floor(all_wanted / self._team.size)
        self._calls_unasked, self._asked_at = 0, now
        if any_ending or not (heard or any_due):
            return
        if self._call.can_replay:
            self._save(self._epoch, self._calls)
        if heard:
            self._listener.announce()
            if self._call.reads_dataset and self._progress["seconds"] > replay.budget_seconds():
                replay.save_input(self._path, self._progress["number"], calls.current_iterator())
            self._listener.leave()

    def _save(self, epoch: int, calls_done: int, stopped: bool = False) -> None:
        progress, model = self._progress, self._model
        seconds = self._seconds_before + time.monotonic() - self._started_at
        progress.update(epoch=epoch, calls=calls_done, stopped=stopped, number=progress["number"] + 1, seconds=seconds)
        groups = variables.others(model, self._callbacks.by_name)
        groups.update(variables.of_metrics(model) if calls_done else {})
        # Every rank reads, since under a tf.distribute strategy reading can be a collective.
        state = {
            "main": variables.read_main(model),
            "variables": {name: [variables.read(one) for one in group] for name, group in groups.items()},
            "callbacks": self._callbacks.read(),
            "files": self._callbacks.read_files(),
            "random": randomness.read(),
            "logs": dict(self._logs),
        }
        store.save(self._path, progress, state, self._team)
        self._saved_at = time.monotonic()
