"""A shell script, or any other program. Each Python that it starts is guarded as a script is."""

from hpcflow.tasks.script import Script, Source


class Program(Script):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.program = ("hpcflow.worker.program", f"code/{source.entry}" if source.in_project else source.entry)
        if not (source.in_project or source.is_declared):
            self.needs_program = source.entry
