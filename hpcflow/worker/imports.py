"""Acts on a module when an unedited script imports it, without importing it before the script does."""

import importlib.abc
import importlib.machinery
import re
import sys
from typing import Any, Callable, Optional

_LOADERS = (importlib.machinery.SourceFileLoader, importlib.machinery.ExtensionFileLoader)


def watch(pattern: str, after: Callable[[Any], None], before: Callable[[], None] = lambda: None) -> None:
    """For each module whose whole name matches. `after` is given the module."""
    sys.meta_path.insert(0, _Finder(pattern, after, before))


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, pattern: str, after: Callable[[Any], None], before: Callable[[], None]) -> None:
        self._names, self._after, self._before = re.compile(pattern), after, before
        self._asking = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Optional[importlib.machinery.ModuleSpec]:
        if self._asking or not self._names.fullmatch(name):
            return None
        # mpi4py has a finder of its own, which chooses among builds for several MPIs.
        self._asking = True  # Another finder may ask all the rest in turn, too.
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking = False
        if spec is None or not isinstance(spec.loader, _LOADERS):
            return spec
        loader: Any = spec.loader
        create, execute = loader.create_module, loader.exec_module

        def announce_and_create(wanted: Any) -> Any:
            self._before()  # A compiled module may do all its work while it is created.
            return create(wanted)

        def execute_and_act(module: Any) -> None:
            execute(module)
            self._after(module)

        loader.create_module, loader.exec_module = announce_and_create, execute_and_act
        return spec
