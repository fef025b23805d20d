"""On a node's own disk, this file is hpcflow/__init__.py, so each Python of the job runs it early.

Python asks every folder on its path about every top-level import. The run folder and the project's folders come first,
and are on the shared file system. So this lists each of them once, and reads the project's sources from the copy.
A module's `__file__` stays in the run folder, so that what a script writes beside it is never lost with the node.
"""

import fcntl
import os
import sys
from importlib import machinery
from types import CodeType
from typing import Any, Optional, Set

_COPY = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_run = _code = ""


class _Loader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> Optional[CodeType]:
        """A file that has been changed since it was copied, as by the job itself, is read from where it is."""
        try:
            with open(f"{_COPY}/code{self.path[len(_code) :]}", "rb") as copy:
                ours, theirs = os.fstat(copy.fileno()), os.stat(self.path)
                if (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns):
                    return self.source_to_code(copy.read(), self.path)
        except OSError:
            pass
        return super().get_code(fullname)


class _Finder(machinery.FileFinder):
    _names: Optional[Set[str]] = None

    def invalidate_caches(self) -> None:
        self._names = None
        super().invalidate_caches()

    def find_spec(self, fullname: str, target: Any = None) -> Optional[machinery.ModuleSpec]:
        if self._names is None:
            try:
                self._names = {name.partition(".")[0] for name in os.listdir(self.path)}
            except OSError:
                self._names = set()
        is_listed = fullname.rpartition(".")[2] in self._names
        return super().find_spec(fullname, target) if is_listed or "." in fullname else None

    def find_unlisted(self, fullname: str) -> Optional[machinery.ModuleSpec]:
        return super().find_spec(fullname)


class _Latecomers:
    """Before an import fails, this looks for a module that the job has written since the folders were listed."""

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> Optional[machinery.ModuleSpec]:
        runs_users_code = "HPCFLOW_PROJECT_AT_START" in os.environ
        for entry in sys.path if path is None and runs_users_code else ():
            finder = sys.path_importer_cache.get(entry or os.getcwd())
            if isinstance(finder, _Finder) and finder.find_unlisted(fullname):
                finder.invalidate_caches()
                return machinery.PathFinder.find_spec(fullname)
        return None


def _finder_for(entry: str) -> _Finder:
    in_code = f"{entry}/".startswith(f"{_code}/")
    if not ((in_code or entry in (_run, os.getcwd())) and os.path.isdir(entry)):
        raise ImportError(entry)
    return _Finder(
        entry,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_Loader if in_code else machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


if __name__ == "hpcflow":
    fcntl.flock(os.open(_COPY, os.O_RDONLY), fcntl.LOCK_SH)  # No other job removes a copy that is locked.
    with open(f"{_COPY}/origin", "rb") as _file:
        _run, _code = map(os.fsdecode, _file.read().split(b"\0")[:2])
    sys.path_hooks.insert(0, _finder_for)
    sys.meta_path.append(_Latecomers)
    sys.path_importer_cache.pop(_run, None)
