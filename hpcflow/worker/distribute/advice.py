"""Says when more workers are not worth it, and where the model cannot be one worker's."""

import statistics
import time
from typing import Any, List, Set

from hpcflow.worker.distribute import private
from hpcflow.worker.distribute.link import link
from hpcflow.worker.distribute.meeting import meeting
from hpcflow.worker.keras import notices

_FEW_EXAMPLES = 8
_FIRST_TIMED, _LAST_TIMED = 5, 25
_FIX = "use fewer workers, or a larger batch in the script"
_said: Set[str] = set()


def on_batch(total: int, index: int) -> None:
    """Only the first batch of all is judged: later ones may be short ones, or a validation's."""
    if index or "batch" in _said:
        return
    _said.add("batch")
    workers = meeting().size
    if total < workers:
        message = f"a batch of {total} is too small for {workers} workers, and leaves {workers - total} of them idle"
        notices.once(message, _FIX)
    elif total // workers < _FEW_EXAMPLES:
        message = f"each of {workers} workers gets only {total // workers} of a batch's {total} examples"
        notices.once(f"{message}, which is usually too few to make training faster", _FIX)


def on_model(model: Any) -> None:
    layers = private.layers_of(model)
    if any(type(layer).__name__.endswith("BatchNormalization") and layer.trainable for layer in layers):
        notices.once(
            "batch normalization sees only each worker's share of a batch, so the result differs from a one-worker run",
            "if a worker gets fewer than 16 examples, use fewer workers, or group or layer normalization",
        )


class Pace:
    """Times the first steps of the first fit, and then their messages alone."""

    def __init__(self) -> None:
        self._times: List[float] = []

    def on_step(self) -> None:
        if "pace" in _said:
            return
        self._times.append(time.monotonic())
        if len(self._times) < _LAST_TIMED:
            return
        _said.add("pace")
        times = self._times[_FIRST_TIMED:]
        step = statistics.median(after - before for before, after in zip(times, times[1:]))
        meeting().agree("the timing of a step")
        sending, workers = link().seconds_of_a_step(), meeting().size
        if sending > step / 2:
            message = (
                f"a step takes {step * 1000:.1f} ms, and sending its gradients alone takes {sending * 1000:.1f} ms"
            )
            notices.once(f"{message}, so {workers} workers are unlikely to make training faster", _FIX)
