"""What is to be planned."""

from typing import NamedTuple

from pydantic import Field

from hpcflow import tasks
from hpcflow.environments.conda_file import CondaFile
from hpcflow.options import Options
from hpcflow.tasks.script import Source
from hpcflow.tasks.task import Task


class Pin(NamedTuple):
    versions: str  # such as >=2.10,<2.13
    place: str


class Request(Options):
    """The options, with all that had to be read from disk to plan them."""

    workload: str
    arguments: tuple[str, ...] = ()
    script: Source | None = None
    packages: tuple[str, ...] = ()  # the lines of --requirements
    constraints: tuple[str, ...] = ()
    conda_file: CondaFile | None = None
    tensorflow_pin: Pin | None = None
    python: str | None = None  # that the pinned packages were made for
    requires_mpi: bool = False  # They name Horovod or mpi4py.
    installed: dict[str, str] | None = None  # what --venv or --conda has, if it could be seen
    assumed_tensorflow: str | None = None  # as an earlier Plan of this run has it
    began_on_keras_3: bool = False  # An earlier Plan of this run did not ask for Keras 2.
    settings: dict[str, str] | None = None  # of a sweep's point
    inputs: str | None = None  # of a pool
    function: str | None = None  # that a pool's script has
    mounts: dict[str, str] = Field(default_factory=dict)  # the files here that stand behind each mounted/NAME

    @property
    def task(self) -> Task:
        return tasks.choose(self.workload, self.script, self.inputs, self.function)
