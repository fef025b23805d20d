"""A pool: a workload's or a script's function, applied to each of many inputs by whichever rank is free."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcflow.compat.numbers import Number
from hpcflow.findings import refusing
from hpcflow.tasks.paths import Change
from hpcflow.tasks.task import Task
from hpcflow.worker.format import items


class Pool(Task):
    averages = False
    grows = True  # Inputs may have failed, or be new.

    def __init__(self, of: Task, inputs: str, function: str | None) -> None:
        """`function` is a script's. A workload has only one."""
        self._of, self._inputs, self._function = of, inputs, function
        self.name, self.job_name = of.name, of.job_name
        self.users_code, self.uses, self.alone = of.users_code, of.uses, of.alone
        self.needs_tensorflow, self.is_small = of.needs_tensorflow, of.is_small
        self.program = ("hpcflow.worker.pool", inputs, f"{of.program[-1]}:{function}" if function else of.name)

    def checked(self, arguments: Sequence[str]) -> tuple[str, ...]:
        return self._of.checked(arguments)

    def with_paths(self, arguments: Sequence[str], change: Change) -> tuple[str, ...]:
        return self._of.with_paths(arguments, change)

    def check_files(self, arguments: Sequence[str]) -> None:
        self._of.check_files(arguments)
        self.listed(Path(self._inputs).expanduser())

    def check_tensorflow(self, arguments: Sequence[str], release: Number) -> None:
        self._of.check_tensorflow(arguments, release)

    def resized(self, changes: dict[str, Any], gpus_per_node: int, workers_per_node: int) -> dict[str, Any]:
        """Or it would get the GPUs that a training does."""
        gpus = changes.get("gpus_per_node", gpus_per_node)
        return {"gpus_per_node": gpus, "workers_per_node": gpus or workers_per_node} | changes

    @refusing("data")
    def listed(self, source: Path) -> list[str]:
        """The inputs that it finds in a folder or a list."""
        return items.listed(source, only_images=self._function is None)

    @refusing("run")
    def items(self, run: Path, over: bool) -> list[items.Record]:
        return items.rows(run, over)
