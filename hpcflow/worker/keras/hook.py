"""Gives every `fit` of an unedited script our callback, without importing Keras before the script does."""

import functools
import importlib.abc
import importlib.machinery
import inspect
import re
import sys
from typing import Any, Callable, Optional

# Where `fit` is defined: in Keras 2 under any of its names, and in Keras 3 for TensorFlow.
_MODULES = re.compile(r"(.*[._])?keras(\.src)?\.(engine\.training(_v1)?|backend\.tensorflow\.trainer)$")


def add_callback_to_every_fit(checkpoint: bool) -> None:
    sys.meta_path.insert(0, _Finder(checkpoint))


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, checkpoint: bool) -> None:
        self._checkpoint = checkpoint

    def find_spec(self, name: str, path: Any, target: Any = None) -> Optional[importlib.machinery.ModuleSpec]:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if _MODULES.match(name) else None
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_and_wrap(module: Any) -> None:
            execute(module)
            # Its class has changed its name between releases.
            for kind in list(vars(module).values()):
                if issubclass(type(kind), type) and kind.__module__ == module.__name__ and "fit" in vars(kind):
                    kind.fit = _wrapped(kind.fit, self._checkpoint)

        spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def _wrapped(fit: Callable[..., Any], checkpoint: bool) -> Callable[..., Any]:
    @functools.wraps(fit)
    def fit_with_callback(*arguments: Any, **named: Any) -> Any:
        from hpcflow.worker.keras import callback

        try:
            call = inspect.signature(fit).bind(*arguments, **named)
        except TypeError:  # Keras says it better.
            return fit(*arguments, **named)
        callback.add_to(arguments[0], call.arguments, checkpoint)
        return fit(*call.args, **call.kwargs)

    return fit_with_callback
