"""Horovod: MPI starts the ranks and joins them."""

import functools
import importlib.util
import os
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

from hpcflow.worker import imports
from hpcflow.worker.engines import collectives, keras_2, priority, rendezvous, transport
from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.engines.world import World, leaving_at_once_on_failure
from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.supervision import joining, placement

USES_MPI = PICKS_ITS_GPU = True
_MEMBER = "member.json"
_SMALL_MODEL = 10**6  # weights, for which waiting on each allreduce takes longer than sending them


def meet(attempt: Path, told_to_stop: Callable[[], bool]) -> Dict[str, str]:
    return keras_2.variables_for_script()


def join() -> World:
    """Through mpi4py where there is one, since a job of the wrong size then fails before TensorFlow is imported."""
    if importlib.util.find_spec("mpi4py") is None:
        return _join_through_horovod()
    with joining.waiting_for("MPI"):
        from mpi4py import MPI  # Importing it initialises MPI.

        everyone = MPI.COMM_WORLD
        placement.check_size("MPI", everyone.size)
        members = everyone.allgather({"worker": everyone.rank, "host": placement.host(), "pid": os.getpid()})
    return World(everyone.rank, everyone.size, members)


def _join_through_horovod() -> World:
    """Horovod's and Habana's images have no mpi4py."""
    collectives.prepare()
    with collectives.sparing_the_collector():
        import horovod.tensorflow as hvd
    with joining.waiting_for("MPI"):
        hvd.init()
    placement.check_size("MPI", hvd.size())
    folder = records.output_folder()
    records.write_json(folder / _MEMBER, {"worker": hvd.rank(), "host": placement.host(), "pid": os.getpid()})
    others = range(hvd.size()) if hvd.rank() == 0 else ()
    members = [rendezvous.awaited(records.worker_folder(folder.parent, rank) / _MEMBER) for rank in others]
    return World(hvd.rank(), hvd.size(), members)


def prepare_script() -> None:
    def wrap(module: Any) -> None:
        init = module.HorovodBasics.init

        @functools.wraps(init)
        def timed_init(basics: Any, *arguments: Any, **named: Any) -> Any:
            with joining.waiting_for("MPI"):
                result = init(basics, *arguments, **named)
            _record(basics, on_gpu=records.training_facts().get("device") == "GPU")
            return result

        module.HorovodBasics.init = timed_init

    imports.watch(r"horovod\.common\.basics", wrap)
    imports.watch(r"mpi4py\.MPI", before=lambda: joining.begin("MPI"), after=lambda _: joining.end())


def _record(horovod: Any, on_gpu: bool) -> None:
    if hasattr(horovod, "nccl_built"):  # Before 0.18 it does not say.
        records.add_training_facts(nccl_built=bool(horovod.nccl_built()))
        transport.record(on_gpu, bool(horovod.nccl_built()), otherwise="MPI")


def watch_script() -> None:
    """Once the script has started Horovod, it must have found all the workers."""
    with leaving_at_once_on_failure():
        while True:
            time.sleep(0.2)
            try:
                size = sys.modules["horovod.tensorflow"].size()
            except (KeyError, AttributeError, ValueError):  # Not imported yet, or not started.
                continue
            placement.check_size("Horovod", size)
            return


def start(world: World, cores: int) -> Collectives:
    import horovod.tensorflow as hvd
    import tensorflow as tf

    from hpcflow.worker.training import frameworks

    before = priority.threads()
    with joining.waiting_for("MPI"):
        hvd.init()
    horovods = sorted(priority.threads() - before)
    if hvd.size() != world.size:
        raise Problem(
            f"Horovod joined {hvd.size()} workers, but mpi4py joined {world.size}",
            "they were built on different MPI libraries. Remove the environment, and run setup.sh again",
        )

    class Horovod(Collectives):
        averages_in_loops, polling_threads = True, horovods

        def average(self, gradients: List[Any]) -> List[Any]:
            sizes = [gradient.shape.num_elements() or _SMALL_MODEL + 1 for gradient in gradients]
            # Those of the last layers travel while the rest are made.
            if len(gradients) == 1 or sum(sizes) > _SMALL_MODEL:
                return [hvd.allreduce(gradient) for gradient in gradients]
            joined = tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)
            parts = tf.split(hvd.allreduce(joined), sizes)
            return [tf.reshape(part, gradient.shape) for part, gradient in zip(parts, gradients)]

        def from_first_rank(self, tensor: Any) -> Any:
            return hvd.broadcast(tensor, 0)

        def _sum(self, values: Any) -> Any:
            # The releases spell a summing allreduce in different ways.
            return tf.reduce_sum(hvd.allgather(tf.expand_dims(values, 0)), 0)

    framework = frameworks.start(hvd.local_rank(), cores)
    _record(hvd, on_gpu=framework.gpu is not None)
    return Horovod(world, framework)
