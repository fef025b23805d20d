from typing import Any, Callable, List

import tensorflow as tf

from hpcflow.worker import frameworks, placement
from hpcflow.worker.engines import Engine
from hpcflow.worker.world import World


class Strategy(Engine):
    """Each worker is one replica, and keeps its own variables: Keras 3's cannot be mirrored across workers."""

    def __init__(self, world: World, cores: int) -> None:
        framework = frameworks.start(placement.local_rank(), cores)
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Reads the TF_CONFIG that the supervisor made.
        placement.check_size("TensorFlow", self._strategy.num_replicas_in_sync)
        super().__init__(world, framework)

    def compile(self, function: Callable[..., Any], *specs: frameworks.Spec) -> Callable[..., Any]:
        return super().compile(lambda *values: self._strategy.run(function, values), *specs)

    def average(self, gradients: List[Any]) -> List[Any]:
        return list(tf.distribute.get_replica_context().all_reduce("MEAN", gradients))

    def from_first_rank(self, tensor: Any) -> Any:
        return self._sum(tensor if self.world.rank == 0 else tf.zeros_like(tensor))

    def _sum(self, values: Any) -> Any:
        # A function's argument is on no device yet, and all_reduce sends its result to where its input was.
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values))
