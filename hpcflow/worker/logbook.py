"""Records a script's metrics. Whatever it is given, and whatever the disk does, the training goes on."""

import contextlib
import sys
from typing import Any, Dict, Set

from hpcflow.worker.format import records

_MOST_WARNINGS = 20
_warned: Set[str] = set()


def add(*mappings: Any, is_unasked: bool = False) -> None:
    numbers: Dict[str, Any] = {}
    for mapping in mappings:
        if not hasattr(mapping, "items"):
            _warn("a value without a name is not recorded", "write worker.log(loss=value)")
            continue
        for name, value in mapping.items():
            try:
                number = float(value.item() if getattr(value, "size", None) == 1 else value)
                numbers[str(name)] = int(number) if name == "epoch" else number
            except Exception:  # Each framework has its own, for a tensor that has no value yet or several.
                _warn(f"{name} is not recorded when it is not a single number (it was a {type(value).__name__})")
    try:
        records.append_metrics(records.output_folder(), dict(numbers, **{records.UNASKED: "fit"} if is_unasked else {}))
    except OSError as failure:
        _warn(f"metrics could not be written: {failure.strerror}", "check the run folder's disk and quota")


def _warn(message: str, fix: str = "log a plain number, such as float(tensor) outside tf.function") -> None:
    if message not in _warned and len(_warned) < _MOST_WARNINGS:
        _warned.add(message)
        with contextlib.suppress(OSError, ValueError):
            print(f"warning: {message}\n  fix: {fix}", file=sys.stderr, flush=True)
