"""What every kind of engine answers. What it does inside the job is in worker/engines/."""

from typing import Protocol

from hpcflow.bash.steps import Steps
from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import Recipe
from hpcflow.sites.schema import Mpi, Stack
from hpcflow.tasks.task import Task


class Engine(Protocol):
    in_worker: str  # NAME, of worker/engines/with_NAME.py
    uses_mpi: bool  # Then the site's MPI is loaded, and starts the ranks.
    averages: bool = True  # It can make one model of a built-in workload's several ranks.
    module: str = "tensorflow"  # If this imports, the environment is sound.

    def refuse(self, task: Task, tensorflow: Number | None, reason: str, installs: bool) -> None:
        """Raises if it cannot run this. `tensorflow` is None if it is unknown, and `reason` is why it was chosen."""
        return

    def recipe(self, plain: Recipe, stack: Stack, mpi: Mpi, gpus: bool) -> Recipe:
        """What to install, where hpcflow builds the environment. `plain` has only TensorFlow."""
        return plain

    def steps(self, recipe: Recipe) -> Steps:
        """For what has to be compiled."""
        return Steps()

    def imports(self, task: Task) -> list[str]:
        """What an environment of the user's must have, besides TensorFlow."""
        return []
