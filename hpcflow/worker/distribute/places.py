"""The calls that write files, and the means to stand in for a call from the moment that its module is imported."""

import functools
import importlib
import inspect
import re
import sys
from typing import Any, Callable, Dict, NamedTuple, Sequence, Set, Tuple

from hpcflow.worker import imports

Call = Callable[..., Any]


class Argument(NamedTuple):
    """Where a call has its path. That of an open file is followed by its mode."""

    place: int = 0
    name: str = "path"
    usual_mode: str = "r"
    writes_in: str = "[wax+]"  # a pattern for the modes
    keeps_in: str = r"[ra].?\+"  # those of them in which what the file holds can be read
    default: Any = None

    def of(self, given: Sequence[Any], named: Dict[str, Any]) -> Any:
        path = given[self.place] if len(given) > self.place else named.get(self.name)
        return self.default if path is None else path

    def mode(self, given: Sequence[Any], named: Dict[str, Any]) -> str:
        mode = Argument(self.place + 1, "mode").of(given, named)
        return mode if isinstance(mode, str) else self.usual_mode

    def replaced(self, given: Sequence[Any], named: Dict[str, Any], path: Any) -> Tuple[Any, Dict[str, Any]]:
        if len(given) <= self.place:
            return given, {**named, self.name: path}
        before = given[self.place]
        as_given = type(before)(path) if type(before).__module__.startswith("pathlib") else path
        return (*given[: self.place], as_given, *given[self.place + 1 :]), named


class Place(NamedTuple):
    module: str  # a pattern
    names: str  # with blanks between them, each as `function` or `Class.method`
    path: Argument = Argument()


#: By the method of `Files` that stands in for them. Those of Keras and TensorFlow are in `private`.
FILE_CALLS = {
    "change": [
        Place("os", "mkdir remove unlink rmdir chmod utime truncate"),
        Place("os", "makedirs removedirs", Argument(0, "name")),
        Place("os", "rename replace symlink link", Argument(1, "dst")),
        Place("pathlib", "Path.mkdir Path.unlink Path.rmdir Path.touch Path.chmod Path.symlink_to"),
        Place("pathlib", "Path.rename Path.replace", Argument(1, "target")),
        Place("shutil", "copyfile copy copy2 copytree move", Argument(1, "dst")),
        Place("shutil", "rmtree"),
        Place("shutil", "make_archive", Argument(0, "base_name")),
        Place("shutil", "unpack_archive", Argument(1, "extract_dir", default=".")),
        Place("zipfile", "ZipFile.extractall", Argument(1, default=".")),
        Place("zipfile", "ZipFile.extract", Argument(2, default=".")),
        Place("tarfile", "TarFile.extractall", Argument(1, default=".")),
        Place("tarfile", "TarFile.extract", Argument(2, default=".")),
        Place(r"urllib\.request", "urlretrieve", Argument(1, "filename")),
        Place("cv2", "imwrite", Argument(0, "filename")),
    ],
    "command": [
        Place("os", "system", Argument(0, "command")),
        Place("subprocess", "call run", Argument(0, "args")),
        Place(r"ipykernel\.zmqshell", "ZMQInteractiveShell.system", Argument(1, "cmd")),
    ],
    "open": [
        Place("builtins|io", "open", Argument(0, "file")),
        Place("pathlib", "Path.open"),
        Place(r"h5py\._hl\.files", "File.__init__", Argument(1, "name", keeps_in=r"a|r\+")),
    ],
    "temporary": [
        Place("tempfile", "mkdtemp mkstemp", Argument(2, "dir")),
        Place("tempfile", "NamedTemporaryFile TemporaryFile", Argument(6, "dir")),
    ],
}
#: They are stood in for only once a rank has a name of its own for a file.
LOOKING = Place("os", "stat listdir scandir")


class _Function:
    """Stands in for one of Python's own, which does not become a method in a class that keeps it."""

    def __init__(self, module: str, original: Call, stand_in: Call) -> None:
        functools.update_wrapper(self, original)
        self._module, self._original, self._stand_in = module, original, stand_in

    def __call__(self, *given: Any, **named: Any) -> Any:
        return self._stand_in(self._original, *given, **named)

    def __reduce__(self) -> Any:
        return _find, (self._module, self._original.__name__)


def _find(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def not_for_autograph(function: Any) -> Any:
    """AutoGraph then calls it as it is. With `do_not_convert`, the script's code below it would not be converted."""
    function.autograph_info__ = None
    return function


def wrapped(original: Call, stand_in: Call) -> Call:
    @functools.wraps(original)
    def call(*given: Any, **named: Any) -> Any:
        return stand_in(original, *given, **named)

    return not_for_autograph(call)  # type: ignore[no-any-return]


#: The places where something has been stood in for.
found: Set[Place] = set()


def intercept(place: Place, stand_in: Call) -> None:
    """From now on, `stand_in` is called with the original and its arguments. A name that a release lacks is skipped."""

    def replace(module: Any) -> None:
        done = set()  # A class may go by two names.
        for name in place.names.split():
            *holder, last = name.split(".")
            owner = getattr(module, holder[0], None) if holder else module
            original = None if owner is None or (id(owner), last) in done else getattr(owner, last, None)
            if original is not None:
                done.add((id(owner), last))
                as_method = holder or inspect.isfunction(original)
                new = wrapped(original, stand_in) if as_method else _Function(module.__name__, original, stand_in)
                is_static = holder and isinstance(inspect.getattr_static(owner, last), staticmethod)
                setattr(owner, last, staticmethod(new) if is_static else not_for_autograph(new))
                found.add(place)

    on_import(place.module, replace)


def on_import(pattern: str, act: Callable[[Any], None]) -> None:
    """Or now, for a module that has been imported."""
    for name, module in list(sys.modules.items()):
        if re.fullmatch(pattern, name):
            act(module)
    imports.watch(pattern, act)
