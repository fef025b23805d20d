"""A user's script. The other ways to start a project differ from it only in their command."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from hpcflow.findings import Finding, warning
from hpcflow.tasks import paths
from hpcflow.tasks.task import Library, Task

PATHS = ("--data",)  # the one option of a script's that is taken for a path
Kind = Literal["script", "module", "shell", "notebook", "program"]


class Source(BaseModel):
    """What the launcher learnt of a user's code."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    entry: str  # its path in code/, or else the name of a module or a program
    distributes_with: Library | None
    fits: bool = False  # It calls a `fit`, as Keras's.
    git_commit: str | None = None
    git_dirty: bool | None = None
    kind: Kind = "script"
    in_project: bool = True  # The entry is a path in code/.
    is_declared: bool = False  # as one of the project's console entry points
    frameworks: tuple[str, ...] = ()  # of tensorflow, keras, torch and jax
    needs_tensorflow: bool = False  # It imports that whatever happens.
    needs_keras_3: bool = False  # It uses what Keras 2 lacks.
    drives_all_gpus: bool = False  # from one worker, as MirroredStrategy and torchrun do
    hints_at_mpi: bool = False  # though it is not seen to import it
    unseen: tuple[str, ...] = ()  # imports of which it is not known whether they use MPI
    further_imports: tuple[str, ...] = ()  # that it is sure to make, and that do not come with TensorFlow
    takes_assignments: bool = False  # NAME=VALUE, as Hydra does
    installs_packages: bool = False  # It calls pip.
    sets_python_path: bool = False
    against_distributing: str | None = None  # what would keep --distribute from working, by a short name
    is_shared_out: bool = False  # --distribute was given.
    # Of a notebook:
    parameters: tuple[str, ...] = ()  # what its cell tagged `parameters` sets
    reads_arguments: bool = True
    runs_beside: bool = False  # in its own folder


class Script(Task):
    users_code = True
    joins = False
    is_small = True

    def __init__(self, source: Source) -> None:
        self.source = source
        self.name = posixpath.basename(source.entry)
        self.job_name = posixpath.splitext(self.name)[0]
        self.program: tuple[str, ...] = ("hpcflow.worker.script", f"code/{source.entry}")
        self.uses, self.alone = source.distributes_with, source.distributes_with is None
        only_torch = source.frameworks == ("torch",)
        self.needs_keras_2 = (self.uses == "tf" and source.fits) or (self.uses == "horovod" and not only_torch)
        self.needs_tensorflow, self.drives_all_gpus = source.needs_tensorflow, source.drives_all_gpus
        if source.is_shared_out:
            self.is_shared_out = self.needs_tensorflow = True
            self.alone = self.drives_all_gpus = False

    def checked(self, arguments: Sequence[str]) -> tuple[str, ...]:
        """Its paths need no change, since it runs in the folder that it was submitted from."""
        return tuple(arguments)

    def with_paths(self, arguments: Sequence[str], change: paths.Change) -> tuple[str, ...]:
        return paths.changed(arguments, PATHS, change)

    def remarks(self, arguments: Sequence[str], workers: int) -> Iterator[Finding]:
        if self.alone and workers > 1 and not self.drives_all_gpus:
            message = f"{self.name} does not seem to be distributed, so each of {workers} workers would train alone"
            fix = "ask for one worker, or use Horovod or MultiWorkerMirroredStrategy"
            can_be = self.source.fits and not self.source.against_distributing
            yield warning("script", message, "add --distribute, to train one model on all of them" if can_be else fix)
