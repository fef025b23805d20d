"""What a site file may say. docs/reference/site-files.md is the reference."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import core_schema

from hpcflow.findings import choose_from
from hpcflow.kinds import EngineName, SchedulerName
from hpcflow.slurm.times import parse_time


def _like(pattern: str, description: str) -> GetPydanticSchema:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {description}")
        return text

    return GetPydanticSchema(
        lambda source, handler: core_schema.no_info_after_validator_function(check, handler(source)),
        lambda schema, handler: handler(schema) | {"pattern": f"^(?:{pattern})$"},
    )


# These reach shell scripts and slurm.conf, so their characters are limited.
NAME_PATTERN = r"\w[\w.+-]*"
MODULE_PATTERN = r"\w[\w.+@-]*(/\.?\w[\w.+@-]*)*"
Name = Annotated[str, _like(NAME_PATTERN, "a name of letters, digits and . _ + -")]
Module = Annotated[str, _like(MODULE_PATTERN, "one module, such as cuda/11.8.0")]
Release = Annotated[str, _like(r"\d+(\.\d+)+", 'a version such as "2.15.1"')]
Variable = Annotated[str, _like(r"[A-Za-z_]\w*", "the name of a variable")]
Line = Annotated[str, _like(r"[^\x00-\x1f\x7f]*", "one line of text")]
Place = Annotated[
    str,
    _like(r"(?=[/$])([\w./+@-]|\$[A-Za-z_]|\{account\})+", "an absolute path (it may contain $VARIABLE or {account})"),
]
GpuRequest = Annotated[
    str,
    _like(
        r"([\w.:,&|+-]|\{(per_node|total|type)\})+",
        "a valid GPU request (it may contain {per_node}, {total} or {type})",
    ),
]
TimeLimit = Annotated[
    timedelta, BeforeValidator(lambda text: parse_time(str(text))), WithJsonSchema({"type": ["string", "integer"]})
]
Month = Annotated[str, _like(r"\d{4}-\d\d(-\d\d)?", 'a date such as "2026-03"')]


PLUGIN_OF_FAMILY = {"mpich": "pmi2", "openmpi": "pmix"}  # the usual one, for srun --mpi


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class NodeType(Table):
    count: PositiveInt | None = None
    cores: PositiveInt | None = None
    threads_per_core: PositiveInt = 1
    memory_mib: PositiveInt | None = None
    gpus: NonNegativeInt = 0
    gpu_model: Line | None = None
    gres_type: Name | None = None
    driver: Release | None = None
    features: tuple[Name, ...] = ()
    flavor: Name | None = None

    @property
    def cpus(self) -> int:
        """As Slurm counts them."""
        return (self.cores or 1) * self.threads_per_core


class Partition(Table):
    node_types: tuple[Name, ...]
    max_time: TimeLimit | None = None
    min_nodes: PositiveInt = 1
    max_nodes: PositiveInt | None = None
    min_gpus: NonNegativeInt = 0
    max_gpus: NonNegativeInt | None = None
    max_cores: PositiveInt | None = None
    automatic: bool = True
    request: dict[Name, Line] = {}


class Account(Table):
    required: bool = False
    example: Name = "PROJECT"


class Modules(Table):
    system: Literal["lmod", "environment-modules", "none"] = "none"
    init: Place | None = None
    first: tuple[Module, ...] = ()
    available: tuple[Module, ...] = ()


class Mpi(Table):
    family: Literal["mpich", "openmpi"]
    modules: tuple[Module, ...] = ()
    from_wheel: bool = False
    launcher: Literal["srun", "mpiexec", "mpirun"] = "srun"
    options: tuple[Line, ...] = ()
    pmi: Name | None = None


class Accelerator(Table):
    name: Line = "GPU"
    device: Name = "GPU"
    cuda: bool = True
    plugin: Annotated[str, _like(r"[\w.]+:\w+", "MODULE:FUNCTION")] | None = None
    probe: Line | None = None


class Containers(Table):
    runtime: Literal["apptainer", "docker", "none"] = "apptainer"
    modules: tuple[Module, ...] = ()
    options: tuple[Line, ...] = ()


class Cloud(Table):
    bucket: Annotated[str, _like(r"[a-z0-9][a-z0-9-]{2,30}", "3 to 31 lower-case letters, digits and -")] = "hpcflow"
    region: Name | None = None
    profile: Name | None = None
    gpu_profile: Name | None = None
    pools: bool = False


class Storage(Table):
    project: Place | None = None
    scratch: Place | None = None


class Rates(Table):
    unit: Line
    core_hour: NonNegativeFloat = 0
    gpu_hour: NonNegativeFloat = 0
    node_hour: NonNegativeFloat = 0
    whole_nodes_from: PositiveInt | None = None
    note: Line | None = None


class Stack(Table):
    build: Literal["site", "conda", "wheel", "wheelhouse", "image"]
    image: Line | None = None
    cpu_image: Line | None = None
    engine: EngineName | None = None
    python: Release
    python_module: Module | None = None
    cuda: Release | None = None
    oldest_cuda: Release | None = None
    cudnn: Release | None = None
    cuda_modules: tuple[Module, ...] = ()
    modules: tuple[Module, ...] = ()


class Defaults(Table):
    tensorflow: Release
    time: TimeLimit = timedelta(hours=1)
    account: Name | None = None
    partition: Name | None = None
    engine: EngineName | None = None


class Site(Table):
    format: Literal[1] = 1
    name: Name
    title: Annotated[str, _like(r"[^\x00-\x1f\x7f]+", "one line of text, as a title must be")]
    note: str | None = None
    sources: tuple[str, ...] = ()
    as_of: Month | None = None
    scheduler: SchedulerName = "slurm"
    hostnames: tuple[str, ...] = ()
    login_host: Name | None = None
    routes_jobs: bool = False
    gpu_request: dict[Name, GpuRequest] = {"gpus-per-node": "{per_node}"}
    asks_for_memory: bool = False
    plugin_options: tuple[Name, ...] = ()
    account: Account = Field(default_factory=Account)
    modules: Modules = Field(default_factory=Modules)
    mpi: Mpi = Field(default_factory=lambda: Mpi(family="mpich", launcher="mpiexec"))  # See has_mpi.
    accelerator: Accelerator = Field(default_factory=Accelerator)
    containers: Containers = Field(default_factory=Containers)
    cloud: Cloud = Field(default_factory=Cloud)
    recipes: dict[Name, dict[Annotated[str, _like(r"[1-9]\d*", "a number of workers")], Line]] = {}
    storage: Storage = Field(default_factory=Storage)
    rates: Rates | None = None
    variables: dict[Variable, Line] = {}
    defaults: Defaults
    node_types: dict[Name, NodeType]
    partitions: dict[Name, Partition] = {}
    stacks: dict[Release, Stack]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        _refer("defaults.tensorflow", self.defaults.tensorflow, self.stacks)
        if self.defaults.partition:
            _refer("defaults.partition", self.defaults.partition, self.partitions)
        for name, partition in self.partitions.items():
            _require(partition.node_types, f"partitions.{name}.node_types is empty")
            _require(partition.min_nodes <= (partition.max_nodes or 10**9), f"partitions.{name}: min_nodes > max_nodes")
            for node_type in partition.node_types:
                _refer(f"partitions.{name}.node_types", node_type, self.node_types)
        for version, stack in self.stacks.items():
            needed = {"wheel": "python", "image": "image"}.get(stack.build, "python_module")
            _require(getattr(stack, needed), f'stacks."{version}".{needed} is missing')
        _require(
            self.modules.system != "none" or not self.all_modules,
            "the file names modules, but modules.system is not set",
        )
        _require(self.node_types, "node_types is empty")
        for key in {"qarnot": ("profile", "gpu_profile"), "ovh": ("region",)}.get(self.scheduler, ()):
            _require(getattr(self.cloud, key), f"cloud.{key} is missing")
        if self.scheduler != "slurm":
            _require(self.mpi.launcher == "mpiexec", 'mpi.launcher must be "mpiexec" on a site without Slurm')
            return self
        _require(
            any(partition.automatic for partition in self.partitions.values()),
            "every partition has automatic = false, but one must be automatic",
        )
        _require(self.mpi.pmi or self.mpi.launcher != "srun", "mpi.pmi is missing (see `srun --mpi=list`)")
        keys = ["cores", "memory_mib"] if self.asks_for_memory else ["cores"]
        missing = [
            f"node_types.{name}.{key}"
            for name, node in self.node_types.items()
            for key in keys
            if not getattr(node, key)
        ]
        _require(not missing, f"{', '.join(missing)} {'are' if len(missing) > 1 else 'is'} missing")
        return self

    @property
    def has_mpi(self) -> bool:
        return "mpi" in self.model_fields_set

    @property
    def all_modules(self) -> list[str]:
        named = [*self.modules.first, *self.modules.available, *self.mpi.modules, *self.containers.modules]
        for stack in self.stacks.values():
            named += filter(None, [stack.python_module, *stack.cuda_modules, *stack.modules])
        return list(dict.fromkeys(named))


def resolves_to(name: str, module: str) -> bool:
    """`cuda` and `cuda/11.8` may both stand for cuda/11.8.0."""
    return module == name or module.startswith((f"{name}/", f"{name}.", f"{name}-") if "/" in name else f"{name}/")


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _refer(key: str, name: str, table: dict[str, NodeType] | dict[str, Partition] | dict[str, Stack]) -> None:
    _require(name in table, f"{key} names {name!r}, which the file does not define ({choose_from(name, table)})")
