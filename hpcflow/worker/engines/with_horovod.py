from typing import Any, List

import horovod.tensorflow as hvd
import tensorflow as tf

from hpcflow.worker import frameworks, placement
from hpcflow.worker.engines import Engine
from hpcflow.worker.problem import Problem
from hpcflow.worker.world import World


class Horovod(Engine):
    def __init__(self, world: World) -> None:
        hvd.init()
        if hvd.size() != world.size:
            raise Problem(
                f"Horovod joined {hvd.size()} workers, but mpi4py joined {world.size}",
                "they were built on different MPI libraries: remove the environment and run setup.sh again",
            )
        super().__init__(world, frameworks.start(hvd.local_rank(), placement.cores()))

    def average(self, gradients: List[Any]) -> List[Any]:
        return gradients if self.world.size == 1 else [hvd.allreduce(gradient) for gradient in gradients]

    def from_first_rank(self, tensor: Any) -> Any:
        return hvd.broadcast(tensor, 0)

    def _sum(self, values: Any) -> Any:
        # The releases spell a summing allreduce in different ways.
        return tf.reduce_sum(hvd.allgather(tf.expand_dims(values, 0)), 0)
