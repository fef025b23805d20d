"""The Plan: every choice made, as plain data. Nothing else names a resource."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from hpcflow import environments, tasks
from hpcflow.compat.recipes import Recipe
from hpcflow.environments.conda_file import CondaFile
from hpcflow.environments.containers import Container
from hpcflow.environments.environment import Environment
from hpcflow.findings import Finding
from hpcflow.kinds import EngineName, SchedulerName
from hpcflow.sites.schema import Cloud, NodeType, Rates
from hpcflow.tasks.script import Source
from hpcflow.tasks.task import Task

FORMAT = 1


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = FORMAT
    workload: str
    arguments: tuple[str, ...]
    job_name: str
    site: str
    site_title: str
    scheduler: SchedulerName
    engine: EngineName

    nodes: int
    workers_per_node: int
    gpus_per_node: int
    time_limit_minutes: int | None
    longest_minutes: int | None  # that its partition allows
    node: NodeType
    rates: Rates | None
    directives: dict[str, str]  # sbatch's long options, without the dashes; a switch has the value ""

    modules: tuple[str, ...]
    module_init: str | None
    variables: dict[str, str]
    cache_places: tuple[str, ...]  # the first that can be written holds environments and data
    recipe: Recipe
    environment_key: str

    launcher: tuple[str, ...]
    command: tuple[str, ...]

    reasons: dict[str, str]
    findings: tuple[Finding, ...]

    script: Source | None = None
    settings: dict[str, str] | None = None  # of a sweep's point
    user_variables: dict[str, str | None] = {}  # None is passed on from the submitter, and never stored
    packages: tuple[str, ...] = ()  # installed over the environment
    constraints: tuple[str, ...] = ()  # on what those bring with them
    frozen: bool = False  # The packages are all that an earlier run had, so nothing is resolved.
    conda_file: CondaFile | None = None
    venv: str | None = None
    conda: str | None = None
    container: Container | None = None
    cloud: Cloud | None = None
    inputs: str | None = None  # of a pool
    function: str | None = None  # that a pool's script has
    mounts: dict[str, str] = {}  # the files, where it was planned, that stand behind each mounted/NAME
    max_requeues: int = 0
    assumed_tensorflow: str | None = None  # that the modules were chosen for, where the recipe's is unknown
    options: dict[str, Any] = {}  # as they were asked for, so that `resume` can plan again

    @property
    def task(self) -> Task:
        return tasks.choose(self.workload, self.script, self.inputs, self.function)

    @property
    def environment(self) -> Environment:
        return environments.of_fields(self.venv, self.conda, self.container, self.conda_file)

    @property
    def passed_on(self) -> list[str]:
        """The names of the user's variables whose values are not stored."""
        return [name for name, value in self.user_variables.items() if value is None]

    @property
    def workers(self) -> int:
        return self.nodes * self.workers_per_node
