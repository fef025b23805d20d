"""Gives every `fit` of an unedited script our callback, without importing Keras before the script does."""

import functools
import inspect
from typing import Any, Callable

from hpcflow.worker import imports

# Where `fit` is defined: in Keras 2 under any of its names, and in Keras 3 for TensorFlow.
_MODULES = r"(.*[._])?keras(\.src)?\.(engine\.training(_v1)?|backend\.tensorflow\.trainer)"


def add_callback_to_every_fit(checkpoint: bool) -> None:
    def wrap(module: Any) -> None:
        # Its class has changed its name between releases.
        for kind in list(vars(module).values()):
            if issubclass(type(kind), type) and kind.__module__ == module.__name__ and "fit" in vars(kind):
                kind.fit = _wrapped(kind.fit, checkpoint)

    imports.watch(_MODULES, wrap)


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
