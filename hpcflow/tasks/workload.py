"""A built-in workload, as its row and its module of arguments describe it."""

import importlib
from collections.abc import Sequence
from types import ModuleType

from hpcflow.compat.numbers import Number
from hpcflow.findings import Finding, InputError, refusing, warning
from hpcflow.tasks import paths
from hpcflow.tasks.task import Task
from hpcflow.worker import workloads

_FIRST_WITH_MIXED_PRECISION = "2.4"


class Workload(Task):
    def __init__(self, name: str) -> None:
        self.name = self.job_name = name
        self.program = (f"{workloads.__name__}.{name}",)
        self.takes_any_release = name != "probe"  # That one is there to try the site's default.
        self.is_small = name == "mnist"

    @property
    def _row(self) -> workloads.Row:
        return workloads.WORKLOADS[self.name]

    @property
    def _arguments(self) -> ModuleType:
        return importlib.import_module(f"{workloads.__name__}.{self._row.arguments}")

    def options(self) -> dict[str, bool]:
        """Each with whether it takes a value."""
        return dict(self._arguments.parser().takes_value)

    def checked(self, arguments: Sequence[str]) -> tuple[str, ...]:
        with refusing("workload"):
            self._arguments.parse(arguments)
            implied = self._arguments.implied(arguments) if hasattr(self._arguments, "implied") else []
        return self.with_paths([*arguments, *implied], lambda _, path: paths.anchored(path))

    def with_paths(self, arguments: Sequence[str], change: paths.Change) -> tuple[str, ...]:
        is_path = getattr(self._arguments, "is_path", lambda *_: True)
        return paths.changed(
            arguments,
            self._arguments.PATHS,
            lambda option, word: change(option, word) if is_path(option, word) else word,
        )

    def check_files(self, arguments: Sequence[str]) -> None:
        with refusing("data"):
            self._arguments.check_inputs(arguments)

    def check_tensorflow(self, arguments: Sequence[str], release: Number) -> None:
        if not self._row.oldest_tensorflow:
            return
        mixed = {"bf16", "fp16"} & {word.rpartition("=")[2].lower() for word in arguments}
        oldest = Number(_FIRST_WITH_MIXED_PRECISION if mixed else self._row.oldest_tensorflow)
        if release < oldest:
            message = f"with these arguments, {self.name} needs TensorFlow {oldest} or newer, not {release}"
            raise InputError("tensorflow", message, "use a newer --tensorflow")

    def remarks(self, arguments: Sequence[str], workers: int) -> list[Finding]:
        with refusing("workload"):
            doubts = self._arguments.doubts(arguments, workers) if hasattr(self._arguments, "doubts") else []
        return [warning("workload", message, fix) for message, fix in doubts]

    def staging(self, arguments: Sequence[str]) -> list[str]:
        return ["-m", f"{self.program[0]}.staging", *arguments] if self._row.staged else []

    def staged_paths(self, arguments: Sequence[str]) -> list[str]:
        named = [] if self.downloads_to(arguments) else paths.named(arguments, [self._row.staging_reads])[-1:]
        return [path for path in named if path.startswith(("/", "~/"))]  # Any other is a mount, or starts with ~name.

    def downloads_to(self, arguments: Sequence[str]) -> str | None:
        return self._arguments.staged(arguments) if self._row.staged else None
