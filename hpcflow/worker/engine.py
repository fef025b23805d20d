"""Data parallelism with Horovod: one device for each rank, and the collectives between them."""

import os
import sys
from typing import Any, List, Sequence

import horovod.tensorflow as hvd
import tensorflow as tf

from hpcflow.worker import frameworks, placement
from hpcflow.worker.problem import Problem
from hpcflow.worker.world import World


class Horovod:
    def __init__(self, world: World, allow_cpu: bool) -> None:
        wants_gpu = placement.planned_gpus_per_node() > 0
        if not wants_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        hvd.init()
        if hvd.size() != world.size:
            raise Problem(
                f"Horovod joined {hvd.size()} workers, but mpi4py joined {world.size}",
                "they were built on different MPI libraries: delete the environment and run setup.sh again",
            )
        self.world = world
        self.framework = frameworks.start(hvd.local_rank(), placement.cores())
        self.device = "CPU" if self.framework.gpu is None else f"GPU:{self.framework.gpu}"
        if wants_gpu and self.framework.gpu is None:
            _without_gpu(allow_cpu)
        self._total = self.framework.compile(
            lambda values: tf.reduce_sum(hvd.allgather(tf.expand_dims(values, 0)), 0), (tf.float64, [None])
        )

    def average(self, gradients: List[Any]) -> List[Any]:
        return gradients if self.world.size == 1 else [hvd.allreduce(gradient) for gradient in gradients]

    def from_first_rank(self, tensor: Any) -> Any:
        return hvd.broadcast(tensor, 0)

    def total(self, values: Sequence[float]) -> List[float]:
        """Each value summed over all ranks."""
        return [float(value) for value in self._total([float(value) for value in values])]


def _without_gpu(allow_cpu: bool) -> None:
    message = f"GPUs were asked for, but TensorFlow {tf.__version__} sees none for this worker on {placement.host()}"
    if not allow_cpu and not placement.cpu_allowed():
        raise Problem(message, "load the CUDA module that this TensorFlow was built for, or pass --allow-cpu")
    print(f"warning: {message}; training on the CPU, as allowed", file=sys.stderr)
