"""Sets `--distribute` up in the script's Python, before its first line. It does not import TensorFlow."""

import atexit
import functools
import importlib
import os
from typing import Any, Callable

from hpcflow.worker.distribute import chance, places, private
from hpcflow.worker.distribute.files import Files
from hpcflow.worker.distribute.meeting import END, meeting
from hpcflow.worker.engines import world


def install() -> None:
    with world.leaving_at_once_on_failure():
        meeting()
    chance.seed_alike()
    importlib.import_module(f"{__package__}.runtime")  # It notes the process and the GPU that we start with.
    for name, place in private.HOOKS.items():
        places.intercept(place, _loaded_when_called(name))

    def stand_in(method: str, place: places.Place) -> None:
        places.intercept(place, functools.partial(getattr(files, method), place.path))

    files = Files(on_first_alias=lambda: stand_in("look", places.LOOKING))
    for table in (places.FILE_CALLS, private.FILE_CALLS):
        for method, rows in table.items():
            for place in rows:
                stand_in(method, place)
    atexit.register(_end, files, os.getpid())


def _loaded_when_called(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(".")

    @functools.lru_cache(maxsize=None)
    def load() -> Any:
        return getattr(importlib.import_module(f"{__package__}.{module}"), function)

    return lambda *given, **named: load()(*given, **named)


def _end(files: Files, pid: int) -> None:
    if os.getpid() == pid:  # and not a fork of it
        files.close()
        meeting().agree(END)
