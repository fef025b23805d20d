"""Has what the script writes written once, though every rank runs it.

A call that changes files is made by one rank, and the others get its result or its exception. A file that is opened for
writing is the real one on one rank. The others write to a file that nobody keeps, and read the real one.
"""

import contextlib
import io
import itertools
import os
import re
import shutil
import subprocess
import tempfile
import threading
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

from hpcflow.worker.distribute import disks, outcomes
from hpcflow.worker.distribute.meeting import meeting
from hpcflow.worker.distribute.places import Argument
from hpcflow.worker.distribute.turns import Change, Outcome, Turns
from hpcflow.worker.supervision import placement

Call = Callable[..., Any]


class _Thread(threading.local):
    within_a_call = False
    out_of_step = False


_thread = _Thread()


@contextlib.contextmanager
def _setting(name: str) -> Iterator[None]:
    before = getattr(_thread, name)
    setattr(_thread, name, True)
    try:
        yield
    finally:
        setattr(_thread, name, before)


def out_of_step() -> Any:
    """For code that runs while other ranks may be in a collective, and so cannot wait for them."""
    return _setting("out_of_step")


class Files:
    """Each public method stands in for the calls that `places` names for it."""

    def __init__(self, on_first_alias: Callable[[], None]) -> None:
        self._turns, self._pid, self._on_first_alias = Turns(meeting()), os.getpid(), on_first_alias
        self._aliases: Dict[str, str] = {}  # this rank's names for what another has made under its own
        self._opened: Set[str] = set()
        self._opened_lately = self._closed = False
        self._scratch, self._numbers = tempfile.mkdtemp(prefix="hpcflow-"), itertools.count()
        disks.claim(self._scratch)

    def close(self) -> None:
        self._closed = True
        shutil.rmtree(self._scratch, ignore_errors=True)

    def change(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        path = self._ours(at.of(given, named))
        if path is None:
            return self._plainly(call, given, named)
        is_mine, result = self._once("change", path, lambda: self._under_alias(at, call, given, named))
        source = _absolute(given[0]) if given and call.__name__ in ("rename", "replace", "move") else None
        if not is_mine and source and disks.is_temporary(source):
            self._plainly(shutil.rmtree if os.path.isdir(source) else os.unlink, [source], {})
        return result

    def command(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        """One whose output is captured is a question, and every rank asks it."""
        words = at.of(given, named)
        if _thread.within_a_call or named.get("capture_output") or named.get("stdout") == subprocess.PIPE:
            return self._plainly(call, given, named)
        text = " ".join(map(str, words)) if isinstance(words, (list, tuple)) else str(words)
        paths = re.findall(r"(?<![\w.:/])/[\w.+/-]+", os.path.expandvars(text))
        written = [path for path in paths if not path.startswith(("/usr/", "/bin/", "/opt/", "/etc/"))]
        if any(disks.is_temporary(path) for path in written):
            return self._plainly(call, given, named)
        host = max(map(disks.host_of, written), default="")
        is_mine, result = self._once("command", text, lambda: call(*given, **named), host)
        return result if is_mine or call.__name__ != "run" else subprocess.CompletedProcess(words, result or 0)

    def open(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        mode = at.mode(given, named)
        if not re.search(at.writes_in, mode):
            return self.read(at, call, *given, **named)
        path = self._ours(at.of(given, named))
        if path is None:
            return self._plainly(call, given, named)
        is_mine, opened = self._once("open", path, lambda: self._under_alias(at, call, given, named))
        self._opened.add(path)
        self._opened_lately = True
        if is_mine:
            return opened
        private = self._private(path)
        if re.search(at.keeps_in, mode) and os.path.isfile(self._aliased(path)):
            self._plainly(shutil.copyfile, [self._aliased(path), private], {})
        opened = self._plainly(call, *at.replaced(given, named, private))
        with contextlib.suppress(OSError):
            self._plainly(os.unlink, [private], {})
        raw = getattr(getattr(opened, "buffer", opened), "raw", opened)
        if isinstance(raw, io.FileIO):  # The script may open `file.name` again.
            raw.name = os.fspath(at.of(given, named))
        return opened

    def read(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        if _thread.within_a_call or not (self._opened or self._aliases):
            return call(*given, **named)
        path = _absolute(at.of(given, named))
        if path in self._opened:
            self._catch_up(path)
        return self._under_alias(at, call, given, named)

    def look(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        return self._under_alias(at, call, given, named)

    def iterate(self, _: Argument, call: Call, *given: Any, **named: Any) -> Any:
        """tf.data reads files where Python does not see it."""
        if self._opened_lately and not _thread.within_a_call:
            self._opened_lately = False
            self._catch_up("/")
        return call(*given, **named)

    def cache(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        """tf.data lets only one process fill a cache."""
        path = self._ours(at.of(given, named) or None)
        if path is None or self._is_first(disks.host_of(path)) or os.path.exists(f"{path}.index"):
            return call(*given, **named)
        given, named = at.replaced(given, named, self._private(path))
        return call(*given, **named)

    def summaries(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        path = self._ours(at.of(given, named))
        if path is None:
            return call(*given, **named)
        is_mine, writer = self._once("summaries", path, lambda: call(*given, **named))
        import tensorflow as tf

        return writer if is_mine else tf.summary.create_noop_writer()

    def temporary(self, at: Argument, call: Call, *given: Any, **named: Any) -> Any:
        with _setting("within_a_call"):
            made = self._under_alias(at, call, given, named)
        name = _absolute(made[1] if isinstance(made, tuple) else getattr(made, "name", made))
        if name:
            disks.claim(name)
        return made

    def _ours(self, given: Any) -> Optional[str]:
        path = None if _thread.within_a_call else _absolute(given)
        return None if path is None or disks.is_left_alone(path) else path

    def _plainly(self, call: Call, given: Any, named: Dict[str, Any]) -> Any:
        with _setting("within_a_call"):
            return call(*given, **named)

    def _can_wait(self) -> bool:
        in_main = threading.current_thread() is threading.main_thread() and os.getpid() == self._pid
        return in_main and not (_thread.out_of_step or self._closed)

    def _is_first(self, host: str) -> bool:
        return not (placement.local_rank() if host else placement.rank())

    def _once(self, kind: str, path: str, act: Callable[[], Any], host: Optional[str] = None) -> Tuple[bool, Any]:
        """Whether it was this rank that acted, and the result."""
        own: List[Any] = []

        def attempt() -> Tuple[bool, Any]:
            try:
                own.append(act())
            except Exception as failure:
                own.append(failure)
                return True, outcomes.of_failure(failure)
            return False, outcomes.of_result(own[0])

        with _setting("within_a_call"):
            host = disks.host_of(path) if host is None else host
            if not self._can_wait():
                return (True, act()) if self._is_first(host) else (False, None)
            outcome: Outcome = self._turns.take(Change(kind, path, host), attempt)
        if outcome.failed:  # The script may expect that, as of a folder that exists, and must go on alike everywhere.
            raise own[0] if own else outcomes.failure_from(outcome.result)
        if outcome.path != path and kind != "command":
            if not self._aliases:
                self._on_first_alias()
            self._aliases[path] = outcome.path
        return (True, own[0]) if own else (False, outcomes.result_from(outcome.result))

    def _catch_up(self, path: str) -> None:
        """Once the rank that writes has got here too, it has written as much as this one has."""
        self._once("read", path, lambda: None)

    def _private(self, path: str) -> str:
        return os.path.join(self._scratch, f"{os.getpid()}-{next(self._numbers)}-{os.path.basename(path)[-100:]}")

    def _aliased(self, path: str) -> str:
        known = max(self._aliases.keys() & disks.lineage(path), key=len, default=None)
        return self._aliases[known] + path[len(known) :] if known else path

    def _under_alias(self, at: Argument, call: Call, given: Any, named: Dict[str, Any]) -> Any:
        argument = at.of(given, named) if self._aliases else None
        paths = [_absolute(one) for one in (argument if isinstance(argument, list) else [argument])]
        theirs = [path and self._aliased(path) for path in paths]
        if theirs != paths and all(paths):
            given, named = at.replaced(given, named, theirs if isinstance(argument, list) else theirs[0])
        return call(*given, **named)


def _absolute(given: Any) -> Optional[str]:
    if not isinstance(given, (str, bytes, os.PathLike)):
        return None
    path = os.fsdecode(given)
    return path if "://" in path else os.path.abspath(path)
