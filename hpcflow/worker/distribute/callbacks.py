"""What goes before and after a distributed call's own callbacks. Those run on every rank, and see the same logs."""

from typing import Any, MutableMapping

from hpcflow.worker.distribute import advice, private, weights
from hpcflow.worker.distribute.meeting import meeting
from hpcflow.worker.keras import replicas
from hpcflow.worker.keras.base import Base, callbacks_in, set_callbacks

_OF_BATCHES = [f"on_{kind}batch_{end}" for kind in ("", "train_", "test_") for end in ("begin", "end")]


class _First(Base):
    def __init__(self) -> None:
        super().__init__()
        self._pace, self._steps = advice.Pace(), iter(range(replicas.EARLY_STEP + 1))

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if next(self._steps, None) == replicas.EARLY_STEP:
            weights.check(self.model)
        self._pace.on_step()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        weights.check(self.model)
        weights.average_statistics(self.model)
        advice.on_model(self.model)


class _Last(Base):
    """A callback may stop by the clock, or write a file. So the ranks meet before the next collective."""

    def on_train_begin(self, logs: Any = None) -> None:
        weights.take_from_first(self.model)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.meet(f"the start of epoch {epoch + 1}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.meet(f"the end of epoch {epoch + 1}")

    def meet(self, topic: str) -> None:
        names = [name for name in ("stop_training", "stop_evaluating") if getattr(self.model, name, False)]
        for name in meeting().agree(topic, names, lambda all: sorted(set().union(*all))):
            setattr(self.model, name, True)


class _LastOfEachBatch(_Last):
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.meet("the start of a step")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.meet("the end of a step")

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self.meet("the end of a step of evaluate")


def surround(model: Any, arguments: MutableMapping[str, Any]) -> None:
    theirs = [one for one in callbacks_in(arguments) if not isinstance(one, (_First, _Last))]
    modules = {getattr(getattr(one, name, None), "__module__", None) or "" for one in theirs for name in _OF_BATCHES}
    acts_on_batches = any(not (private.is_keras(name) or name.startswith("hpcflow.")) for name in modules)
    set_callbacks(model, arguments, [_First(), *theirs, _LastOfEachBatch() if acts_on_batches else _Last()])
