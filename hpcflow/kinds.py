"""The schedulers and engines that there are. A new one is a file, and a row here.

Each is imported on first use, so that a command pays only for its own. The options and the site files take their
choices from these names.
"""

import functools
import pkgutil
from typing import TYPE_CHECKING, Any, Literal

SCHEDULERS = {
    "slurm": "hpcflow.places.schedulers.slurm:Slurm",
    "local": "hpcflow.places.schedulers.local:Local",
    "qarnot": "hpcflow.places.schedulers.qarnot:Qarnot",
    "ovh": "hpcflow.places.schedulers.ovh:Ovh",
}
ENGINES = {
    "horovod": "hpcflow.engines.horovod:Horovod",
    "tf": "hpcflow.engines.tf:Strategy",
    "none": "hpcflow.engines.none:NoEngine",
}

if TYPE_CHECKING:
    SchedulerName = str
    EngineName = str
else:
    SchedulerName = Literal[tuple(SCHEDULERS)]
    EngineName = Literal[tuple(ENGINES)]


@functools.cache
def load(row: str) -> Any:
    return pkgutil.resolve_name(row)()
