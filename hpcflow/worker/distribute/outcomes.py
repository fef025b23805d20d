"""What a call has returned or raised on one rank, as JSON, so that the other ranks can return or raise the same."""

import functools
import json
import os
import sys
from pathlib import Path
from typing import Any, Dict

_OF_OS_ERRORS = ("errno", "strerror", "filename", "filename2")  # They are not among an exception's `vars`.


def of_result(result: Any) -> Any:
    """What a call that changes files returns is a path, a status, or a tuple that starts with a path."""
    if isinstance(result, tuple):
        return [of_result(part) for part in result]
    if isinstance(result, Path):
        return {"path": str(result)}
    return result if isinstance(result, (str, int)) else getattr(result, "returncode", None)


def result_from(sent: Any) -> Any:
    if isinstance(sent, list):
        return tuple(result_from(part) for part in sent)
    return Path(sent["path"]) if isinstance(sent, dict) else sent


def of_failure(failure: Exception) -> Any:
    names = _OF_OS_ERRORS if isinstance(failure, OSError) else ()
    fields = {name: getattr(failure, name) for name in names if getattr(failure, name) is not None}
    described = {
        "kinds": [[kind.__module__, kind.__qualname__] for kind in type(failure).__mro__],
        "fields": {"args": failure.args, **vars(failure), **fields},
    }
    return json.loads(json.dumps(described, skipkeys=True, default=_as_text))


def failure_from(sent: Dict[str, Any]) -> Exception:
    """Of the nearest class that this rank has imported. That is not called, as each takes arguments of its own."""
    kinds = (functools.reduce(_member, name.split("."), sys.modules.get(module)) for module, name in sent["kinds"])
    kind: Any = next(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Exception))
    failure: Exception = kind.__new__(kind)
    for name, value in sent["fields"].items():
        setattr(failure, name, value)
    return failure


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _as_text(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)
