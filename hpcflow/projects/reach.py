"""The code that a start would run, as far as reading can tell. Another script beside it must not speak for it."""

import ast
import collections
import posixpath
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcflow.findings import InputError
from hpcflow.projects import notebooks
from hpcflow.projects.metadata import Metadata

_LARGEST_BYTES = 2**22  # of a file that is read
_BY_NAME = re.compile(r"import_module|__import__|runpy|instantiate\(|\bexec\(|subprocess|os\.system")


class Reach:
    def __init__(self, root: Path, files: Sequence[str], metadata: Metadata, first_folder: str, near: str) -> None:
        """`first_folder` is the one that Python would search first, and `near` that of a script."""
        self.texts: dict[str, str] = {}  # of the files that are reached
        self.outside: set[str] = set()  # the top-level modules that they import, and that the project does not have
        self.surely: set[str] = set()  # those of them that are imported whatever happens
        self.nearby: set[str] = set()  # and those that a statement imports, in or below `near`
        self._root, self._files, self._commands = root, set(files), metadata.commands
        self._folders = [first_folder, *metadata.package_folders, ""]
        self._by_name: dict[str, list[str]] = collections.defaultdict(list)
        for name in files:
            folder, _, base = name.rpartition("/")
            self._by_name[f"{folder.rpartition('/')[2]}.py" if base == "__init__.py" else base].append(name)
        self._near = f"{near}/" if near else ""
        self._pending: list[tuple[str, bool]] = []
        self._sure: set[str] = set()

    @property
    def text(self) -> str:
        return "\n".join(self.texts.values())

    def of_module(self, module: str, folder: str | None = None) -> list[str]:
        """The files that importing it would run, from the outermost package to the module itself."""
        parts = module.split(".")
        for base in self._folders if folder is None else [folder]:
            stems = [posixpath.normpath(posixpath.join(base, *parts[: end + 1])) for end in range(len(parts))]
            found = [name for stem in stems for name in (f"{stem}/__init__.py", f"{stem}.py") if name in self._files]
            if found:
                return found
        return []

    def has_folder(self, module: str) -> bool:
        return any((self._root / base / module.replace(".", "/")).is_dir() for base in self._folders)

    def add(self, names: Sequence[str], surely: bool = True) -> None:
        self._pending += [(name, surely) for name in names]
        self._follow()

    def add_commands(self, text: str) -> None:
        """Whatever the words of a shell script or a command line name."""
        self._named_in(text)
        self._follow()

    def may_reach(self, pattern: str) -> bool:
        """Whether any of the project's code matches, where some is chosen only as it runs."""
        is_open = not any(name.endswith((".py", ".ipynb")) for name in self.texts) or _BY_NAME.search(self.text)
        others = (name for name in self._files if name.endswith(".py") and name not in self.texts)
        return bool(is_open) and any(re.search(pattern, self._read(name)) for name in others)

    def _follow(self) -> None:
        while self._pending:
            name, surely = self._pending.pop()
            if name in self.texts and (name in self._sure or not surely):
                continue
            if surely:
                self._sure.add(name)
            if name.lower().endswith(".ipynb"):
                self._notebook(name, surely)
                continue
            text = self.texts[name] = self._read(name)
            if name.lower().endswith(".py") or re.match(r"#!.*python", text):
                self._python(name, text, surely)
            else:
                self._named_in(text)

    def _read(self, name: str) -> str:
        with (self._root / name).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_LARGEST_BYTES)

    def _notebook(self, name: str, surely: bool) -> None:
        try:
            cells = notebooks.cells(self._root / name)
        except InputError:  # The one that is started has been checked.
            cells = []
        self.texts[name] = "\n".join(cell.code for cell in cells)
        for cell in cells:
            self._python(name, notebooks.as_python(cell), surely)
        self._named_in("\n".join(re.findall(r"(?m)^\s*[%!].*", self.texts[name])))

    def _named_in(self, text: str) -> None:
        text = re.sub(r"(?m)^\s*#.*", "", text)
        words = set(re.findall(r"[\w.+/-]+", text))
        for word in words:
            alike = (
                self._by_name.get(word.rpartition("/")[2], []) if re.search(r"\.(py|sh|bash|ipynb)$|/", word) else []
            )
            ending = "/" + re.sub(r"^(\.*/)+", "", word)
            exact = [name for name in alike if f"/{name}" == ending or ending.endswith(f"/{name}")]
            self._pending += [(name, False) for name in exact or alike]
        modules = [self._commands[word].partition(":")[0] for word in words & set(self._commands)]
        for module in [*modules, *re.findall(r"(?<!\S)-m\s+([A-Za-z_][\w.]*)", text)]:
            self._import(f"{module}.__main__", "", False)

    def _python(self, name: str, text: str, surely: bool) -> None:
        folder = name.rpartition("/")[0]
        for module, level, at_top in _imports(text):
            if level > 0:
                base = posixpath.normpath(posixpath.join(folder, *[".."] * (level - 1)))
                self._pending += [(one, surely and at_top) for one in self.of_module(module, base)]
            else:
                self._import(module, folder, surely and at_top)
            if level == 0 and f"{folder}/".startswith(self._near):
                self.nearby.add(module.partition(".")[0])

    def _import(self, module: str, folder: str, surely: bool) -> None:
        top = module.partition(".")[0]
        if top == "hpcflow":  # The job has its own, even in a clone of it.
            return
        if found := self.of_module(module):
            self._pending += [(name, surely) for name in found]
        elif top not in sys.stdlib_module_names:
            # The script may have changed sys.path.
            elsewhere = {
                posixpath.dirname(name.removesuffix("/__init__.py")) for name in self._by_name.get(f"{top}.py", [])
            }
            found = self.of_module(module, folder) or [
                one for base in elsewhere for one in self.of_module(module, base)
            ]
            self._pending += [(name, False) for name in found]
            self.outside |= (
                {top} if not found or top in ("horovod", "mpi4py", "tensorflow", "keras", "torch") else set()
            )
            self.surely |= {top} if surely and not found else set()


def _imports(text: str) -> Iterator[tuple[str, int, bool]]:
    """Each with the number of its dots (-1 for a call), and whether it stands outside any function or condition."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The job's Python is not this one.
        for module in re.findall(r"(?m)^[ \t]*(?:import|from)[ \t]+([A-Za-z_][\w.]*)", text):
            yield module, 0, False
        return
    at_top = set(tree.body)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0, node in at_top) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:  # It may be a module itself.
                yield ".".join(filter(None, [node.module, alias.name])), node.level, node in at_top
        elif isinstance(node, ast.Call) and node.args and isinstance(first := node.args[0], ast.Constant):
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if called in ("import_module", "__import__") and isinstance(first.value, str) and first.value[:1].isalpha():
                yield first.value, -1, False
