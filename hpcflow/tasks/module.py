"""A module, as `python -m` starts it."""

from hpcflow.tasks.script import Script, Source


class Module(Script):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.name, self.job_name = f"-m {source.entry}", source.entry
        self.program = ("hpcflow.worker.script", "-m", source.entry)
