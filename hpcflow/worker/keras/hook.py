"""Changes the arguments of every `fit` of an unedited script, without importing Keras before the script does."""

import functools
import inspect
from typing import Any, Callable, MutableMapping

from hpcflow.worker import imports

# Where `fit` is defined: in Keras 2 under any of its names, and in Keras 3 for TensorFlow.
_MODULES = r"(.*[._])?keras(\.src)?\.(engine\.training(_v1)?|backend\.tensorflow\.trainer)"
Change = Callable[[Any, MutableMapping[str, Any]], None]


def on_every_fit(change: Change) -> None:
    """`change` is given the model, and the call's arguments by name."""

    def wrap(module: Any) -> None:
        # Its class has changed its name between releases.
        for kind in list(vars(module).values()):
            if issubclass(type(kind), type) and kind.__module__ == module.__name__ and "fit" in vars(kind):
                kind.fit = _wrapped(kind.fit, change)

    imports.watch(_MODULES, wrap)


def _wrapped(fit: Callable[..., Any], change: Change) -> Callable[..., Any]:
    @functools.wraps(fit)
    def fit_with_callback(*arguments: Any, **named: Any) -> Any:
        try:
            call = inspect.signature(fit).bind(*arguments, **named)
        except TypeError:  # Keras says it better.
            return fit(*arguments, **named)
        change(arguments[0], call.arguments)
        return fit(*call.args, **call.kwargs)

    return fit_with_callback
