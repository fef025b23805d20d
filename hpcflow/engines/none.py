"""No engine: nothing is compiled, and no MPI is loaded. The ranks are only told of each other."""

from hpcflow.compat.numbers import Number
from hpcflow.engines.engine import Engine
from hpcflow.findings import InputError
from hpcflow.tasks.task import Task


class NoEngine(Engine):
    in_worker = "none"
    uses_mpi = False
    averages = False

    def refuse(self, task: Task, tensorflow: Number | None, reason: str, installs: bool) -> None:
        if task.uses == "horovod" and installs:
            raise InputError("horovod", f"{task.name} uses Horovod, but --engine is none", "leave out --engine")
