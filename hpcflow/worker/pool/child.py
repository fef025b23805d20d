"""The process that does a rank's work, so that a crash costs one input and not the pool.

python -m hpcflow.worker.pool.child READ_FD WRITE_FD FUNCTION ARGUMENT...

FUNCTION is a built-in's name, or code/SCRIPT.py:NAME. It reads and writes one JSON value on each line.
"""

import importlib.machinery
import json
import os
import sys
import time
import traceback
import types
from collections.abc import Mapping
from typing import Any, Callable, Dict, List

from hpcflow.worker import script
from hpcflow.worker.engines import world
from hpcflow.worker.format import limits
from hpcflow.worker.format.items import COLUMNS


def _load(function: str, arguments: List[str]) -> Callable[[str, str], Any]:
    path, _, name = function.rpartition(":")
    if not path:
        return importlib.import_module(f"hpcflow.worker.workloads.{name}.function").load(arguments)  # type: ignore[no-any-return]
    path = script.enter([path, *arguments], picks_its_gpu=False)
    # As a real module, so that pickle and multiprocessing can find what it defines.
    stem = os.path.basename(path)[:-3]
    stem = f"{stem}_of_user" if stem in sys.modules else stem
    loader = importlib.machinery.SourceFileLoader(stem, path)
    sys.modules[stem] = module = types.ModuleType(stem)
    module.__file__ = path
    loader.exec_module(module)
    own = getattr(module, name)
    return lambda _, where: own(where)


def _as_columns(result: Any) -> Dict[str, Any]:
    """The function's own names must not take the place of ours."""
    columns = result if isinstance(result, Mapping) else {} if result is None else {"result": result}
    return {f"result_{key}" if key in (*COLUMNS, "input", "run") else str(key): value for key, value in columns.items()}


def _plain(value: Any) -> Any:
    value = value.numpy() if hasattr(value, "numpy") else value
    return value.tolist() if hasattr(value, "tolist") else str(value)


def main(words: List[str]) -> None:
    with open(int(words[0])) as tasks, open(int(words[1]), "w", buffering=1) as answers:
        os.set_inheritable(answers.fileno(), False)  # Or a child of ours would hide our death.
        with world.leaving_at_once_on_failure():
            function = _load(words[2], words[3:])
        answers.write("{}\n")
        for line in tasks:
            started = time.monotonic()
            try:
                answer = {"state": "done", "result": _as_columns(function(*json.loads(line)))}
                text = json.dumps(dict(answer, seconds=time.monotonic() - started), default=_plain)
                if len(text) + len(line) > limits.LINE_BYTES - 1000:  # The rank adds a few fields.
                    raise ValueError("its result is larger than the limit of 1 MiB; write it to a file instead")
            except (Exception, SystemExit) as failure:
                traceback.print_exc()
                error = f"{type(failure).__name__}: {failure}"[:500]
                text = json.dumps({"state": "failed", "error": error, "seconds": time.monotonic() - started})
            answers.write(f"{text}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
