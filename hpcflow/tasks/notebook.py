"""A Jupyter notebook, which is executed from top to bottom."""

from collections.abc import Sequence

from hpcflow.findings import InputError, choose_from
from hpcflow.tasks.script import Script, Source
from hpcflow.worker.format.conventions import as_parameters


class Notebook(Script):
    needs_packages = ("nbclient", "ipykernel")

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.program = ("hpcflow.worker.notebook", f"code/{source.entry}")

    def checked(self, arguments: Sequence[str]) -> tuple[str, ...]:
        """An argument that nothing reads would give a sweep whose points are all the same."""
        if arguments and not self.source.reads_arguments:
            known, (given, rest) = self.source.parameters, as_parameters(arguments)
            if not known:
                fix = "in Jupyter, add the tag `parameters` to the cell that sets the default values"
                raise InputError("notebook", f"{self.name} does not read any arguments", fix)
            if other := [*(name for name in given if name not in known), *rest]:
                message = f"the cell of {self.name} that is tagged `parameters` does not set {other[0]}"
                raise InputError("notebook", message, choose_from(other[0], known))
        return tuple(arguments)
