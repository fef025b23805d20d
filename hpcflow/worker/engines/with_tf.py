"""TensorFlow's own MultiWorkerMirroredStrategy: the supervisors meet in the run folder, and make TF_CONFIG."""

from typing import Any, Callable, List

from hpcflow.worker.engines import rendezvous
from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.engines.world import World
from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement

USES_MPI = PICKS_ITS_GPU = False
meet = rendezvous.meet


def join() -> World:
    members = rendezvous.members(records.output_folder().parent)
    return World(placement.rank(), len(members), members)


def watch_script() -> None:
    """The supervisors have counted each other already."""


def start(world: World, cores: int) -> Collectives:
    import tensorflow as tf

    from hpcflow.worker.training import frameworks

    framework = frameworks.start(placement.local_rank(), cores)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Reads the TF_CONFIG that the supervisor made.
    placement.check_size("TensorFlow", strategy.num_replicas_in_sync)

    class Strategy(Collectives):
        """Each worker is one replica, and keeps its own variables: Keras 3's cannot be mirrored across workers."""

        def compile(self, function: Callable[..., Any], *specs: frameworks.Spec) -> Callable[..., Any]:
            return super().compile(lambda *values: strategy.run(function, values), *specs)

        def average(self, gradients: List[Any]) -> List[Any]:
            return list(tf.distribute.get_replica_context().all_reduce("MEAN", gradients))

        def from_first_rank(self, tensor: Any) -> Any:
            return self._sum(tensor if self.world.rank == 0 else tf.zeros_like(tensor))

        def _sum(self, values: Any) -> Any:
            # A function's argument is on no device yet, and all_reduce sends its result to where its input was.
            return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values))

    return Strategy(world, framework)
