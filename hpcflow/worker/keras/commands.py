"""Tells apart the checkpoints of the several Pythons that one shell script may start."""

import functools
from typing import Callable, List

_namers: List[Callable[[], str]] = []


def name_by(namer: Callable[[], str]) -> None:
    _namers.append(namer)


@functools.lru_cache(maxsize=None)
def ending() -> str:
    """For a checkpoint's name. Empty for a script that is the job's own command."""
    return "".join(f"-of-{namer()}" for namer in _namers)
