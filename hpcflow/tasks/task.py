"""What every kind of task answers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from hpcflow.compat.numbers import Number
from hpcflow.findings import Finding
from hpcflow.tasks.paths import Change
from hpcflow.worker.format.items import Record

Library = Literal["horovod", "tf", "mpi", "torch"]


class Task(Protocol):
    name: str
    job_name: str
    program: tuple[str, ...]  # what follows `python -m`, before the arguments
    #: The user's code runs in a folder of the user's, may drive several GPUs, and logs in a way of its own.
    users_code: bool = False
    uses: Library | None = None  # what the user's code distributes with
    needs_keras_2: bool = False  # Keras 3 trains with neither Horovod's optimizer nor `fit` under a strategy.
    takes_any_release: bool = False  # of TensorFlow, so that it can be given the one that suits the GPUs best
    alone: bool = False  # Its ranks never meet, so by default there is one.
    is_shared_out: bool = False  # It was written for one GPU, and hpcflow shares its batches out.
    #: What it needs of an engine: to average gradients, and to have hpcflow's own code join the ranks.
    averages: bool = True
    joins: bool = True
    is_small: bool = False  # On one node and without GPUs, it is given a few cores and not all.
    drives_all_gpus: bool = False  # of a node, from one worker
    #: What it needs of its environment, besides what the engine does.
    needs_tensorflow: bool = True
    needs_packages: tuple[str, ...] = ()
    needs_program: str | None = None
    grows: bool = False  # Once it has completed, there may yet be more for it to do.

    def checked(self, arguments: Sequence[str]) -> tuple[str, ...]:
        """Valid, and with paths that keep their meaning inside the run folder."""

    def with_paths(self, arguments: Sequence[str], change: Change) -> tuple[str, ...]:
        """The arguments, with each that names a file changed."""

    def check_files(self, arguments: Sequence[str]) -> None:
        """Raises InputError if what it reads is not on this machine."""
        return

    def check_tensorflow(self, arguments: Sequence[str], release: Number) -> None:
        return

    def remarks(self, arguments: Sequence[str], workers: int) -> Iterable[Finding]:
        return ()

    def staging(self, arguments: Sequence[str]) -> list[str]:
        """What Python is given to put the data in place. Empty if there is none."""
        return []

    def staged_paths(self, arguments: Sequence[str]) -> list[str]:
        """Those without which its staging fails."""
        return []

    def downloads_to(self, arguments: Sequence[str]) -> str | None:
        """A folder of the cache, if with these arguments its staging downloads anything."""
        return None

    def resized(self, changes: dict[str, Any], gpus_per_node: int, workers_per_node: int) -> dict[str, Any]:
        """The `changes` of a `resume`, with whatever of its former size must stay."""
        return changes

    def items(self, run: Path, over: bool) -> list[Record] | None:
        """What became of each of its inputs, if it keeps count of them."""
        return None
