"""Has a Python of the job import the project's copy, and read an edited file as it was submitted."""

import builtins
import functools
import io
import json
import os
import sys
from typing import Any, Callable, Dict, List, Optional

VARIABLE = "HPCFLOW_PROJECT_AT_START"  # names the record of the attempt


def at_start() -> Dict[str, Any]:
    """Empty where job.txt has been edited to do without it."""
    try:
        with open(os.environ[VARIABLE], encoding="utf-8") as file:
            return dict(json.load(file))
    except (KeyError, OSError):
        return {}


def install(record: Dict[str, Any]) -> None:
    installed = os.path.join(os.path.dirname(os.environ[VARIABLE]), "installed")
    first = next((place for place, one in enumerate(sys.path) if one.endswith("-packages")), len(sys.path))
    sys.path[first:first] = record["import_first"]
    sys.path += [*record["import_last"], *filter(os.path.isdir, [installed])]
    if record["as_submitted"]:  # Nearly always there is none, and then nothing is patched.
        _import_from_copy(record)
        _open_copy(record)


def in_copy(record: Dict[str, Any], path: str) -> Optional[str]:
    """The counterpart in code/ of a file or folder of the original."""
    real = os.path.realpath(path)
    if not record.get("live") or not f"{real}/".startswith(record["live"].rstrip("/") + "/"):
        return None
    twin: str = record["code"] + real[len(record["live"]) :]
    return twin if os.path.exists(twin) and os.path.realpath(twin) != real else None


def as_submitted(record: Dict[str, Any], path: Any) -> Any:
    """The path to read. A file that has changed again since the start was written by the job, and is its own."""
    if not (record.get("as_submitted") and isinstance(path, (str, bytes, os.PathLike))):
        return path
    real = os.path.realpath(os.fsdecode(path))
    name = os.path.relpath(real, record["live"])
    if name not in record["as_submitted"]:
        return path
    facts = os.stat(real) if os.path.exists(real) else None
    unchanged = record["as_submitted"][name] == (facts and [facts.st_mtime_ns, facts.st_size])
    return os.path.join(record["code"], name) if unchanged else path


def _import_from_copy(record: Dict[str, Any]) -> None:
    usual: List[Callable[[str], Any]] = list(sys.path_hooks)

    def finder_for(entry: str) -> Any:
        twin = in_copy(record, entry)
        for hook in usual if twin else ():
            try:
                return hook(str(twin))
            except ImportError:
                continue
        raise ImportError(entry)

    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.clear()


def _open_copy(record: Dict[str, Any]) -> None:
    from hpcflow.worker import imports

    usual = io.open

    class Open:
        """No function, which would become a method in a class that keeps it, as one of pathlib's does."""

        def __call__(self, file: Any, mode: str = "r", *arguments: Any, **named: Any) -> Any:
            path = file if set(mode) & set("wax+") else as_submitted(record, file)
            if path is not file:  # Up to Python 3.9, pathlib's opener opens its own path whatever it is given.
                named.pop("opener", None)
            return usual(path, mode, *arguments, **named)

    builtins.open = io.open = functools.update_wrapper(Open(), usual)
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if accessor and accessor.open is usual:
        accessor.open = io.open

    def wrap_gfile(module: Any) -> None:
        init = module.FileIO.__init__

        @functools.wraps(init)
        def opening(file: Any, name: Any, mode: str, *arguments: Any, **named: Any) -> None:
            init(file, as_submitted(record, name) if mode in ("r", "rb") else name, mode, *arguments, **named)

        module.FileIO.__init__ = opening

    imports.watch(r"tensorflow(_core)?\.python\.lib\.io\.file_io", wrap_gfile)
