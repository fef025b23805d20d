"""Which checkpoint belongs to which `fit`.

Fits are numbered in their order. An unedited script may skip some when it is started again, as a tuner does with its
finished trials, so there the model and the data are compared too.
"""

import collections
import contextlib
import hashlib
import itertools
from pathlib import Path
from typing import Any, Dict, Optional

from hpcflow.worker.keras import commands, notices, store, variables
from hpcflow.worker.keras.team import Team
from hpcflow.worker.supervision import placement
from hpcflow.worker.training import checkpoints

_CALLBACKS = itertools.count(1)
_uses: Dict[str, int] = collections.Counter()
_taken = [0]


def of_new_callback() -> str:
    return f"keras-{next(_CALLBACKS)}"


def _path(name: str, team: Team) -> Path:
    """A rank that trains by itself has checkpoints of its own."""
    name += commands.ending()
    return checkpoints.path_of(name if team.size > 1 or not placement.rank() else f"{name}-worker-{placement.rank()}")


def for_callback(name: str, team: Team) -> Path:
    _uses[name] += 1
    return _path(name if _uses[name] == 1 else f"{name}-{_uses[name]}", team)


def first_progress(name: str) -> Optional[Dict[str, Any]]:
    """Before it is known whether the ranks are a team."""
    return store.progress_in(_path(name, Team())) or store.progress_in(checkpoints.path_of(name + commands.ending()))


def digest_of(model: Any) -> str:
    """Before `fit`, whose callbacks may change the model."""
    optimizer = getattr(model, "optimizer", None)
    facts: Any = [type(model).__name__, type(optimizer).__name__, [type(layer).__name__ for layer in model.layers]]
    with contextlib.suppress(ValueError):  # It is not built yet.
        facts.append([tuple(getattr(weight, "shape", ())) for weight in model.weights])
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # It is a schedule.
        facts.append(float(variables.read(optimizer.learning_rate)))  # type: ignore[union-attr]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def for_unedited_script(signature: Dict[str, Optional[str]], team: Team) -> Path:
    """`signature` has the digests of the `model` and of the `data`."""
    (number,) = team.from_first([] if team.rank else [_number(signature, team)])
    _taken.append(number)
    return _path(f"fit-{number}", team)


def _number(mine: Dict[str, Optional[str]], team: Team) -> int:
    def stored(number: int) -> Any:
        return (store.progress_in(_path(f"fit-{number}", team)) or {}).get("signature")

    free = (number for number in itertools.count(_taken[-1] + 1) if number not in _taken)
    in_order = next(free)
    if stored(in_order) in (None, mine):
        return in_order
    for number in free:
        if stored(number) == mine:
            return number
        if stored(number) is None:
            break
    if stored(in_order)["model"] == mine["model"]:
        notices.say(
            f"this fit continues from fit-{in_order}, which had the same model but other data",
            "use a seed to make or split the data; if this is a different fit, move that checkpoint and resume",
        )
        return in_order
    notices.say(
        f"the checkpoint fit-{in_order} has another model, optimizer or learning rate, so this fit ignores it",
        "none is needed if you changed the script, or if it skipped a fit that it had finished",
    )
    return number
