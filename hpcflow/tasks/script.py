"""A user's script, which is copied to the run's code/ folder."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel, ConfigDict

from hpcflow.findings import Finding, warning
from hpcflow.tasks import paths
from hpcflow.tasks.task import Library, Task

_PATHS = ("--data",)  # the one option of a script's that is taken for a path


class Source(BaseModel):
    """What the launcher learnt of a user's script."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    entry: str  # its name in code/
    distributes_with: Library | None
    fits: bool = False  # It calls a `fit`, as Keras's.
    git_commit: str | None = None
    git_dirty: bool | None = None


class Script(Task):
    users_code = True
    joins = False

    def __init__(self, source: Source) -> None:
        self.name, self.job_name = source.entry, source.entry[:-3]
        self.program = ("hpcflow.worker.script", f"code/{source.entry}")
        self.uses, self.alone = source.distributes_with, source.distributes_with is None
        self.needs_keras_2 = source.fits and self.uses == "tf"

    def checked(self, arguments: Sequence[str]) -> tuple[str, ...]:
        """Its paths need no change, since it runs in the folder that it was submitted from."""
        return tuple(arguments)

    def with_paths(self, arguments: Sequence[str], change: paths.Change) -> tuple[str, ...]:
        return paths.changed(arguments, _PATHS, change)

    def remarks(self, workers: int) -> Iterator[Finding]:
        if self.alone and workers > 1:
            message = f"{self.name} shows no sign of being distributed, so each of {workers} workers would train alone"
            yield warning("script", message, "ask for one worker, or use Horovod or MultiWorkerMirroredStrategy")
