"""Records a digest of the weights that a script trains in a loop of its own, when it ends.

Such a loop is as a rule a compiled function, whose steps cannot be counted from outside, so there is no early one.
"""

import atexit
import contextlib
import os
from typing import Any, Callable, Dict, List

from hpcflow.worker.distribute import places, private
from hpcflow.worker.format import records
from hpcflow.worker.format import replicas as recorded

_MOST_MODELS = 2  # as a GAN has
_trained: Dict[int, List[Any]] = {}
_signs: List[str] = []


def watch() -> None:
    places.intercept(private.HOOKS["gradients.gradient"], _note)
    atexit.register(_record, os.getpid())


def _note(original: Callable[..., Any], tape: Any, target: Any, sources: Any, *given: Any, **named: Any) -> Any:
    first = sources[0] if isinstance(sources, (list, tuple)) and sources else None
    if private.is_variable(first) and id(first) not in _trained and len(_trained) < _MOST_MODELS:
        from hpcflow.worker.keras import team

        signs = team.signs_in_a_loop(tape)
        if signs is not None:
            _trained[id(first)] = [one for one in sources if private.is_variable(one)]
            _signs.extend(signs)
    return original(tape, target, sources, *given, **named)


def _record(pid: int) -> None:
    if not _trained or os.getpid() != pid or records.training_facts().get(recorded.FACT):  # A fit has done it.
        return
    from hpcflow.worker.keras import replicas

    for number, weights in enumerate(_trained.values(), 1):
        with contextlib.suppress(Exception):  # The script has ended well, and must not seem to fail for this.
            name = replicas.name_of(f"loop {number}", weights)
            replicas.record({"training": name, "signs": _signs, recorded.END: replicas.digest(weights)})
