from typing import Any, List

import horovod.tensorflow as hvd
import tensorflow as tf

from hpcflow.worker import frameworks
from hpcflow.worker.engines import Engine
from hpcflow.worker.problem import Problem
from hpcflow.worker.world import World

_SMALL_MODEL = 10**6  # weights, for which waiting on each allreduce takes longer than sending them


class Horovod(Engine):
    averages_in_loops = True

    def __init__(self, world: World, cores: int) -> None:
        hvd.init()
        if hvd.size() != world.size:
            raise Problem(
                f"Horovod joined {hvd.size()} workers, but mpi4py joined {world.size}",
                "they were built on different MPI libraries: remove the environment and run setup.sh again",
            )
        super().__init__(world, frameworks.start(hvd.local_rank(), cores))

    def average(self, gradients: List[Any]) -> List[Any]:
        sizes = [gradient.shape.num_elements() or _SMALL_MODEL + 1 for gradient in gradients]
        if len(gradients) == 1 or sum(sizes) > _SMALL_MODEL:  # Those of the last layers travel while the rest are made.
            return [hvd.allreduce(gradient) for gradient in gradients]
        parts = tf.split(hvd.allreduce(tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)), sizes)
        return [tf.reshape(part, gradient.shape) for part, gradient in zip(parts, gradients)]

    def from_first_rank(self, tensor: Any) -> Any:
        return hvd.broadcast(tensor, 0)

    def _sum(self, values: Any) -> Any:
        # The releases spell a summing allreduce in different ways.
        return tf.reduce_sum(hvd.allgather(tf.expand_dims(values, 0)), 0)
