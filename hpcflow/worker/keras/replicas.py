"""Records a digest of the trainable weights at the start of each training, after its first steps and at its end.

The ranks exchange nothing for it, so it cannot hang a script in which only one of them calls `fit`. The digests are
compared where they are recorded: see format/replicas.py.
"""

import contextlib
import functools
import itertools
import threading
import time
import types
import zlib
from typing import Any, Dict, List, MutableMapping

import numpy as np

from hpcflow.worker import distribute
from hpcflow.worker.format import records
from hpcflow.worker.format import replicas as recorded
from hpcflow.worker.keras import base, notices, team, variables
from hpcflow.worker.supervision import placement

EARLY_STEP = 5  # Horovod's callback broadcasts after the first.
_FOLD, _PROJECTIONS = 1021, 4  # A prime, so that no layer's shape lets its changes cancel.
_KEPT, _WATCHED_PEERS, _LOOKS = 3, 4, 30
_numbers = itertools.count(1)


@functools.lru_cache(maxsize=None)
def _directions() -> Any:
    return np.random.RandomState(0).standard_normal((_PROJECTIONS, _FOLD))


def digest(weights: List[Any]) -> List[float]:
    """A few projections, to which each variable adds in proportion to its own size. It takes one pass over them."""
    result = np.zeros(_PROJECTIONS + 1)
    with np.errstate(all="ignore"):
        for place, variable in enumerate(weights):
            values = variables.read(variable).reshape(-1)
            values = values if values.dtype.kind == "f" else values.astype("float32")
            whole = values.size // _FOLD * _FOLD
            folded = values[:whole].reshape(-1, _FOLD).sum(0, dtype="float64")
            folded[: values.size - whole] += values[whole:]
            length = np.linalg.norm(folded) + 1e-12
            result += [*(np.roll(_directions(), place, 1) @ folded / length), np.log(length)]
    return [float(value) for value in result]


def record(entry: Dict[str, Any]) -> None:
    """A script may train a thousand times. The first few are kept, and the last."""
    with contextlib.suppress(OSError):
        earlier = [
            one for one in records.training_facts().get(recorded.FACT, []) if one["training"] != entry["training"]
        ]
        records.add_training_facts(**{recorded.FACT: [*earlier[:_KEPT], entry]})


def name_of(kind: str, weights: List[Any]) -> str:
    return f"{kind} of {zlib.crc32(repr([tuple(one.shape) for one in weights]).encode()):08x}"


class Check(base.Base):
    """It goes first, so that at the end no other callback has brought back the weights of its own best epoch yet."""

    def __init__(self, signs: List[str]) -> None:
        super().__init__()
        self._number, self._steps = next(_numbers), itertools.count()
        self._kept = types.SimpleNamespace(signs=signs)  # No dict, which a checkpoint would bring back.

    def on_train_begin(self, logs: Any = None) -> None:
        self._record(recorded.START)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if next(self._steps) == EARLY_STEP:
            self._record(recorded.EARLY)
            if placement.rank() == 0 and self._number == 1 and not distribute.active():
                threading.Thread(target=_say_early, daemon=True).start()

    def on_train_end(self, logs: Any = None) -> None:
        self._record(recorded.END)

    def _record(self, moment: str) -> None:
        weights = variables.of_model(self.model, "trainable_weights")
        if weights:
            entry = vars(self._kept)
            entry.update({"training": name_of(f"fit {self._number}", weights), moment: digest(weights)})
            if moment != recorded.START:
                record(entry)


def add_to(model: Any, arguments: MutableMapping[str, Any]) -> None:
    """To the arguments of a call of `fit`, if the script means its ranks to train together."""
    theirs = [one for one in base.callbacks_in(arguments) if not isinstance(one, Check)]
    signs = team.signs_of_drift(model, theirs)
    if signs is not None:
        base.set_callbacks(model, arguments, [Check(signs), *theirs])


def _say_early() -> None:
    """So that nobody waits for the end to learn it."""
    attempt = records.output_folder().parent
    folders = [records.worker_folder(attempt, rank) for rank in range(min(placement.planned_workers(), _WATCHED_PEERS))]
    for _ in range(_LOOKS):
        with contextlib.suppress(OSError, ValueError):
            trainings = [records.read_own_json(folder / records.TRAINING) for folder in folders]
            found = recorded.drift(trainings)
            if found:
                notices.once(found.message, found.fix)
            if found or all(facts.get(recorded.FACT) for facts in trainings):
                return
        time.sleep(1)
