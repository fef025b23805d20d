"""No engine: each rank is told its number and where rank 0 is, as PyTorch's launcher would tell it."""

from pathlib import Path
from typing import Any, Callable, Dict, List

from hpcflow.worker.engines import rendezvous
from hpcflow.worker.engines.collectives import Collectives
from hpcflow.worker.engines.world import World
from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement

USES_MPI = PICKS_ITS_GPU = False


def meet(attempt: Path, told_to_stop: Callable[[], bool]) -> Dict[str, str]:
    return rendezvous.usual_variables(rendezvous.addresses(attempt, told_to_stop))


def join() -> World:
    members = rendezvous.members(records.output_folder().parent)
    return World(placement.rank(), len(members), members)


def prepare_script() -> None:
    """There is nothing to join."""


def watch_script() -> None:
    """The supervisors have counted each other already."""


def start(world: World, cores: int) -> Collectives:
    from hpcflow.worker.training import frameworks

    placement.check_size("--engine none", 1)

    class Alone(Collectives):
        averages_in_loops = True

        def average(self, gradients: List[Any]) -> List[Any]:
            return gradients

        def from_first_rank(self, tensor: Any) -> Any:
            return tensor

        def _sum(self, values: Any) -> Any:
            return values

    return Alone(world, frameworks.start(placement.local_rank(), cores))
