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

    def find_spec(self, name: str, path: Any, target: Any = None) -> Optional[importlib.machinery.ModuleSpec]:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if self._names.fullmatch(name) else None
        if spec is None or not isinstance(spec.loader, _LOADERS):
            return None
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
