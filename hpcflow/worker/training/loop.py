"""The training loop of the built-in workloads."""

import hashlib
import math
import time
from typing import Any, Dict, Iterable, List, Optional, Tuple

import numpy as np

from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import interruption, watchdog
from hpcflow.worker.training import checkpoints, frameworks, schedule
from hpcflow.worker.training.checkpoints import Position
from hpcflow.worker.training.dataset import Feed, Share
from hpcflow.worker.training.learner import Learner, Model

_PROGRESS_SECONDS = 1.0


class Training:
    def __init__(
        self,
        engine: Collectives,
        name: str,
        model: Model,
        data: Feed,
        settings: schedule.Settings,
        asked: Optional[schedule.Settings] = None,
        saves: bool = True,
    ) -> None:
        """`asked` are the settings as the user gave them, where defaults depend on the number of workers."""
        self.engine, self.data, self.settings = engine, data, settings
        self.rank, self.size = engine.world.rank, engine.world.size
        self.folder = records.output_folder()
        self.events = frameworks.Events(str(self.folder))
        seed = settings.seed + self.rank
        self.learner = Learner(engine, model, data.image_shape, settings, seed)
        # Named by what it was trained on, so that an edited job neither resumes nor overwrites another training.
        identity = repr(((asked or settings).identity(), data.identity))
        self.checkpoint = checkpoints.path_of(f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}")
        facts = {"device": engine.device, "data": data.name, "checkpoint": self.checkpoint.name, "seed": seed}
        records.add_training_facts(**facts, initial_weights=_digest(self.learner.state()))
        self._progress_at = 0.0
        self._steps_unasked, self._steps_between_questions, self._asked_at = 0, 1, time.monotonic()
        self._saves, self._top_five = saves, False

    def run(self, top_five: bool = False) -> None:
        self._top_five = top_five
        self._check_data()
        if self.rank == 0:
            records.add_training_facts(world=self.engine.world.members)
            places = ", ".join(f"{member['worker']} on {member['host']}" for member in self.engine.world.members)
            self._say(f"workers: {places}")
            self._say_what_data()
        start = self._start_together()
        records.add_training_facts(resumed_from_epoch=start.epoch)
        if start.epoch >= self.settings.epochs:
            self._say(f"all epochs are trained already; delete {self.checkpoint} to start again")
            records.append_metrics(self.folder, self._test())
        self.listener = interruption.Listener() if self._saves else None
        for epoch in range(start.epoch + 1, self.settings.epochs + 1):
            self._finish_epoch(epoch, dict(self._train_epoch(start), **self._test()))
            start = Position(epoch)
        records.add_training_facts(final_weights=_digest(self.learner.state()))
        self.engine.total([0])  # Nobody leaves while rank 0 is still saving.

    def weights(self) -> List[Any]:
        """With the optimizer's state after them."""
        return list(self.learner.state())

    def _say_what_data(self) -> None:
        data = self.data
        self._say(f"data: {data.name}, {data.described or f'{data.examples:,} training images'}")
        taken = data.count(self.size, self.settings.batch_size, 0) * self.size
        if data.whole_batches and taken < data.examples:
            self._say(f"each epoch takes {taken:,} of the training images, which leaves no batch short")

    def _check_data(self) -> None:
        examples = self.data.examples
        if self.engine.total([examples]) != [examples * self.size]:
            raise Problem("the workers have read different data", "keep the data on a disk that all nodes share")
        if examples < self.size:
            raise Problem(f"{self.size} workers cannot share {examples} training images", "use fewer workers")

    def _start_together(self) -> Position:
        """Give every rank the state and position of rank 0, which alone reads the checkpoint."""
        saved = checkpoints.load(self.checkpoint) if self.rank == 0 else None
        position, state = saved or (Position(), self.learner.state())
        self.learner.adopt_from_first_rank(state)
        if saved:
            self._say(f"resuming after epoch {position.epoch} and {position.examples:,} examples")
        epoch, examples, loss, correct = self.engine.total(position)
        return Position(int(epoch), int(examples), loss, correct)

    def _train_epoch(self, start: Position) -> Dict[str, float]:
        settings, data, epoch = self.settings, self.data, start.epoch + 1
        mine = data.count(self.size, settings.batch_size, start.examples)
        started = time.monotonic()
        # What an earlier attempt did of this epoch is shared out evenly.
        seen, loss, correct = (total / self.size for total in start[1:])
        share, rate = seen + mine, schedule.learning_rate(settings, self.size, epoch)
        # Several batches are asked for as one, and taken apart in _learn.
        together = settings.steps_per_call if self.learner.train_many else 1
        asked = settings._replace(batch_size=settings.batch_size * together)
        for images, labels in data.training(Share(self.rank, self.size), asked, epoch, start.examples):
            if self._steps_unasked >= self._steps_between_questions:
                self._stop_if_told(start.epoch, seen, loss, correct)
            self._steps_unasked += together
            watchdog.note_step()
            count = int(labels.shape[0])
            middles = [
                (first + min(count, first + settings.batch_size)) / 2 for first in range(0, count, settings.batch_size)
            ]
            rates = [schedule.learning_rate(settings, self.size, start.epoch + (seen + one) / share) for one in middles]
            summed_loss, right = self._learn(images, labels, rates)
            loss, correct, seen, rate = loss + summed_loss, correct + right, seen + count, rates[-1]
            self._show_progress(epoch, seen / share, loss / seen)
        seconds = time.monotonic() - started
        self._save_before_the_test(start.epoch, seconds, seen, loss, correct)
        examples = len(range(self.rank, start.examples, self.size)) + mine  # Whole numbers that add up over the ranks.
        metrics = {"loss": loss / seen, "accuracy": correct / seen, "learning_rate": rate, "examples": examples}
        # With more workers than before, what was left of the epoch may fill no batch.
        return dict(metrics, epoch_seconds=seconds, examples_per_second=mine / seconds) if mine else metrics

    def _learn(self, images: Any, labels: Any, rates: List[float]) -> Tuple[float, float]:
        """One step for each rate. Returns the summed loss, and the correct answers."""
        size, count = self.settings.batch_size, int(labels.shape[0])
        if self.learner.train_many is None:
            mean_loss, right = self.learner.train(images, labels, rates[0])
            return float(mean_loss) * count, float(right)
        loss, correct, whole = 0.0, 0.0, count // size * size
        # An epoch's last batch may be short, and so is a stack by itself.
        for first, last, each in (0, whole, size), (whole, count, count - whole):
            if last > first:
                stacks = [part[first:last].reshape(-1, each, *part.shape[1:]) for part in (images, labels)]
                mean_losses, right = self.learner.train_many(*stacks, np.array(rates[first // size :], "float32"))
                loss, correct = loss + float(mean_losses) * each, correct + float(right)
        return loss, correct

    def _stop_if_told(self, epochs_done: int, seen: float, loss: float, correct: float) -> None:
        """Signals reach the ranks at different steps, so all stop at the first step at which any has heard."""
        if self.listener is None:
            return
        now = time.monotonic()
        wanted = interruption.steps_until_the_next_question(self._steps_unasked, now - self._asked_at)
        mine = [bool(self.listener.heard), wanted, seen, loss, correct]
        told, all_wanted, examples, loss, correct = self.engine.total(mine)
        self._steps_unasked, self._steps_between_questions, self._asked_at = 0, max(1, int(all_wanted / self.size)), now
        if not told:
            return
        if self.rank == 0:
            position = Position(epochs_done, round(examples), loss, correct)
            checkpoints.save(self.checkpoint, position, self.learner.state())
        self._say(f"told to stop: saved after epoch {epochs_done} and {round(examples):,} examples")
        self.engine.total([0])  # Nobody leaves before the checkpoint is written.
        self.listener.leave()

    def _save_before_the_test(self, epochs_done: int, seconds: float, seen: float, loss: float, correct: float) -> None:
        """A job that is killed in the test would otherwise lose the whole epoch."""
        all_seconds, examples, loss, correct = self.engine.total([seconds, seen, loss, correct])
        was_long = all_seconds / self.size > interruption.SAVE_BEFORE_VALIDATION_SECONDS
        if was_long and self._saves and self.rank == 0 and math.isfinite(loss):
            position = Position(epochs_done, round(examples), loss, correct)
            checkpoints.save(self.checkpoint, position, self.learner.state())

    def _test(self) -> Dict[str, float]:
        self.learner.agree_on_statistics()
        loss, correct, among_five, count = 0.0, 0.0, 0.0, 0.0
        for images, labels in self.data.testing(Share(self.rank, self.size), self.settings.batch_size):
            watchdog.note_step()
            scores, size = self.learner.score(images, labels), int(labels.shape[0])
            loss, correct, among_five, count = (
                loss + scores[0] * size,
                correct + scores[1],
                among_five + scores[2],
                count + size,
            )
        loss, correct, among_five, count = self.engine.total([loss, correct, among_five, count])
        metrics = {"test_loss": loss / count, "test_accuracy": correct / count, "test_examples": int(count)}
        return dict(metrics, test_top5_accuracy=among_five / count) if self._top_five else metrics

    def _finish_epoch(self, epoch: int, metrics: Dict[str, float]) -> None:
        records.append_metrics(self.folder, dict(metrics, epoch=epoch))
        self.events.write(epoch, **metrics)
        if not math.isfinite(metrics["test_loss"]):
            raise Problem(f"training diverged in epoch {epoch}: the loss is not finite", "lower --learning-rate")
        if self.rank == 0 and self._saves:
            checkpoints.save(self.checkpoint, Position(epoch), self.learner.state())
        self._say(
            f"epoch {epoch}/{self.settings.epochs}: loss={metrics['loss']:.4f} accuracy={metrics['accuracy']:.4f} "
            f"test_accuracy={metrics['test_accuracy']:.4f}"
        )

    def _show_progress(self, epoch: int, fraction: float, loss: float) -> None:
        if self.rank == 0 and time.monotonic() - self._progress_at > _PROGRESS_SECONDS:
            self._progress_at = time.monotonic()
            progress = {"epoch": epoch, "epochs": self.settings.epochs, "fraction": fraction, "loss": loss}
            records.write_json(self.folder / records.PROGRESS, progress)

    def _say(self, line: str) -> None:
        if self.rank == 0:
            print(line)


def _digest(arrays: Iterable[Any]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
