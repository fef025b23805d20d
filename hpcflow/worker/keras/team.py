"""The ranks that train one model together, and so must stop and save at the same step."""

import sys
from typing import Any, Callable, List, NamedTuple, Optional, Sequence

import numpy as np
import tensorflow as tf

from hpcflow.worker.supervision import placement


class Team(NamedTuple):
    size: int = 1
    add: Optional[Callable[[Any], Any]] = None
    reads_together: bool = False  # A strategy's iterator uses collectives.

    @property
    def rank(self) -> int:
        return placement.rank() if self.size > 1 else 0

    def total(self, values: Sequence[float]) -> List[float]:
        """Each value summed over the team. No rank returns before all have called it."""
        array = np.asarray(values, "float64")
        return [float(value) for value in (self.add(array) if self.add else array)]

    def from_first(self, numbers: Sequence[int]) -> List[int]:
        """Rank 0's, each below 2 ** 48."""
        count = int(self.total([0 if self.rank else len(numbers)])[0])
        return [int(value) for value in self.total([0] * count if self.rank else numbers)] if count else []


def team_of(model: Any, callbacks: List[Any], on_every_rank: bool) -> Team:
    """Unless the user has put our callback `on_every_rank`, a `fit` may be one that a single rank does by itself."""
    workers = placement.planned_workers()
    strategy: Any = getattr(model, "distribute_strategy", None)
    replicas = 1 if strategy is None else strategy.num_replicas_in_sync
    if workers > 1 and replicas > 1 and replicas > len(strategy.extended.worker_devices):
        return Team(workers, lambda values: _through_strategy(strategy, values), reads_together=True)
    if workers > 1 and _horovod_has_started() and (on_every_rank or _uses_horovod(model, callbacks)):
        return Team(workers, _through_horovod)
    return Team()


def _horovod_has_started() -> bool:
    try:
        return bool(sys.modules["horovod.tensorflow"].size() > 1)
    except (KeyError, ValueError):
        return False


def _uses_horovod(model: Any, callbacks: List[Any]) -> bool:
    step = getattr(type(model), "train_step", None)
    has_own_step = step is not None and "keras" not in step.__module__.split(".")[0]
    optimizers = [model.optimizer, getattr(model.optimizer, "inner_optimizer", None)]
    return (
        any(hasattr(optimizer, name) for optimizer in optimizers for name in ("_allreduce", "_allreduce_grads"))
        or any(type(callback).__module__.startswith("horovod.") for callback in callbacks)
        or (has_own_step and not step.__module__.startswith("tensorflow."))
    )


def _through_horovod(values: Any) -> Any:
    horovod = sys.modules["horovod.tensorflow"]
    if tf.executing_eagerly():
        return horovod.allreduce(tf.constant(values), op=horovod.Sum).numpy()
    from mpi4py import MPI  # In graph mode, each call of Horovod's would add to the graph.

    return MPI.COMM_WORLD.allreduce(values)


def _through_strategy(strategy: Any, values: Any) -> Any:
    summed = strategy.reduce("SUM", strategy.run(lambda: tf.identity(values)), axis=None)
    return summed.numpy() / len(strategy.extended.worker_devices)
