"""TensorFlow's own MultiWorkerMirroredStrategy, which needs nothing else installed."""

from hpcflow.compat.numbers import Number
from hpcflow.engines.engine import Engine
from hpcflow.findings import InputError
from hpcflow.tasks.task import Task

FIRST_RELEASE = Number("2.4")  # Before it, the strategy was experimental.


class Strategy(Engine):
    in_worker = "tf"
    uses_mpi = False

    def refuse(self, task: Task, tensorflow: Number | None, reason: str, installs: bool) -> None:
        if task.uses == "horovod":
            raise InputError("horovod", f"{task.name} uses Horovod, but --engine is tf", "leave out --engine")
        if task.averages and task.joins and tensorflow and tensorflow < FIRST_RELEASE:
            message = f"the tf engine needs TensorFlow {FIRST_RELEASE} or newer, not {tensorflow} ({reason})"
            raise InputError("horovod", message, "use --engine horovod, or a newer --tensorflow")
