"""What is to be planned."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from hpcflow.options import Options


class Script(BaseModel):
    """What the launcher learnt of a user's script."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    entry: str  # its name in code/
    distributes_with: Literal["horovod", "tf", "mpi"] | None
    git_commit: str | None = None
    git_dirty: bool | None = None


class Request(Options):
    """The options, with all that had to be read from disk to plan them."""

    workload: str
    arguments: tuple[str, ...] = ()
    script: Script | None = None
    packages: tuple[str, ...] = ()  # the lines of --requirements
    installed: dict[str, str] | None = None  # what --venv or --conda has, if it could be seen
    settings: dict[str, str] | None = None  # of a sweep's point
    inputs: str | None = None  # of a pool
    function: str | None = None  # that a pool's script has
    mounts: dict[str, str] = Field(default_factory=dict)  # the files here that stand behind each mounted/NAME

    @property
    def brings_environment(self) -> bool:
        return bool(self.venv or self.conda or self.image)
