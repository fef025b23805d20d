"""Writes a virtual environment to stdout, as a tar file that works in any folder.

    python -m hpcflow.worker.packing.pack SIZE_FILE ENVIRONMENT NAME BASE BASE_NAME

BASE is the environment that this one lies over, or the same one again. Its Python runs this. On a node, each is
unpacked into the folder of its name, side by side. The pack of a base also has the interpreter and its library.
"""

import fnmatch
import importlib
import io
import os
import re
import stat
import sys
import tarfile
from typing import IO, Callable, Dict, List, Optional

from hpcflow.worker.probe import elf

_NODE_DISK = "@NODE_DISK@"  # The node puts its folder in place of this.
_PYTHON = ".python"
# They hold thousands of files that no training reads, so the copy has a link to each.
_LINKED = re.compile(r"-packages/tensorflow/include$")
_LINKED_IN_LIBRARY = ("test", "idlelib", "ensurepip", "site-packages", "dist-packages", "config-*")
_ONLY_FOR_OPTIMISED = re.compile(r"__pycache__/.*\.opt-\d\.pyc$")  # `python -O` writes them again if it needs them.
_NAMES_ITS_PLACE = re.compile(r"(bin/[^/]*|pyvenv\.cfg|.*-packages/([^/]*\.pth|hpcflow-built\.json))$")
_LONGEST_SCRIPT_BYTES, _PART_BYTES = 2**20, 2**23
# These load libraries from around the interpreter, and so show whether it can be moved.
_DELICATE = ("zlib", "ssl", "ctypes", "bz2", "lzma", "sqlite3")
_IN_USE = "import fcntl, os; fcntl.flock(os.open('{}', os.O_RDONLY), fcntl.LOCK_SH)\n"


class Pack:
    def __init__(self, out: IO[bytes], name: str, places: Dict[str, str]) -> None:
        """`places` gives each original folder its path on a node, from the folder that holds all the copies."""
        self._out, self._name, self._places = out, name, places
        self.files: List[str] = []
        self.texts: List[str] = []
        self.size_bytes = 0

    def moved(self, path: str) -> Optional[str]:
        for original, copy in self._places.items():
            if f"{path}/".startswith(f"{original}/"):
                return copy + path[len(original) :]
        return None

    def add_folder(self, folder: str, inside: str, is_copied: Callable[[str], bool]) -> None:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = os.path.join(inside, entry.name)
            if _ONLY_FOR_OPTIMISED.search(name):
                continue
            if entry.is_symlink():
                target = os.path.realpath(entry.path)
                self._add_header(name, tarfile.SYMTYPE, 0o777, target=self._from(name, target) or target)
            elif not is_copied(entry.path):
                self._add_header(name, tarfile.SYMTYPE, 0o777, target=entry.path)
            elif entry.is_dir():
                self._add_header(name, tarfile.DIRTYPE, 0o755)
                self.add_folder(entry.path, name, is_copied)
            elif entry.is_file():
                self._add_file(entry.path, name, entry.stat())

    def add_text(self, name: str, text: bytes, mode: int = 0o644, mtime: float = 0) -> None:
        if _NODE_DISK.encode() in text:
            self.texts.append(name)
        self._add_content(name, mode, mtime, len(text), io.BytesIO(text))

    def _from(self, name: str, path: str) -> Optional[str]:
        """The way from the copy of a file to the copy of `path`."""
        moved = self.moved(path)
        return moved and os.path.relpath(f"/{moved}", os.path.dirname(f"/{self._name}/{name}"))

    def _add_file(self, path: str, name: str, facts: os.stat_result) -> None:
        mode, is_program = stat.S_IMODE(facts.st_mode) & 0o755 | 0o600, ".so" in name or "bin/" in name
        library = elf.read(path, symbols=True) if is_program else None
        search_path = self._relative_search_path(name, library) if library else None
        with open(path, "rb", buffering=0) as file:
            if library and search_path:
                content = file.read().replace(library.symbol_names, search_path, 1)
                self._add_content(name, mode, facts.st_mtime, len(content), io.BytesIO(content))
            elif not library and _NAMES_ITS_PLACE.match(name) and facts.st_size < _LONGEST_SCRIPT_BYTES:
                self.add_text(name, self._relocated(name, file.read()), mode, facts.st_mtime)
            else:
                self._add_content(name, mode, facts.st_mtime, facts.st_size, file)

    def _relative_search_path(self, name: str, library: elf.Library) -> Optional[bytes]:
        """Its table of strings, if that has to change.

        Horovod names the folder of its MPI in full. It would load the original, while mpi4py loads the copy, and one
        process would have two MPIs. Slashes keep the length, so that nothing else in the file moves.
        """
        table = library.symbol_names
        for folder in {*library.rpath, *library.runpath}:
            old, way = os.fsencode(folder), os.fsencode(self._from(name, os.path.realpath(folder)) or "")
            if way and len(old) > len(b"$ORIGIN" + way):
                new = b"$ORIGIN".ljust(len(old) - len(way), b"/") + way
                for before, after in (b"\0", b"\0"), (b"\0", b":"), (b":", b":"), (b":", b"\0"):
                    table = table.replace(before + old + after, before + new + after)
        return table if table != library.symbol_names else None

    def _relocated(self, name: str, content: bytes) -> bytes:
        if b"\0" in content:
            return content
        text, home = os.fsdecode(content), self.moved(os.path.dirname(os.path.realpath(sys.executable)))
        for original, copy in self._places.items():
            text = re.sub(re.escape(original) + r"(?![\w.-])", f"{_NODE_DISK}/{copy}", text)
        if name == "pyvenv.cfg" and home:
            text = re.sub(r"(?m)^home *=.*", f"home = {_NODE_DISK}/{home}", text)
        return os.fsencode(text)

    def _add_header(self, name: str, kind: bytes, mode: int, mtime: float = 0, size: int = 0, target: str = "") -> None:
        member = tarfile.TarInfo(name)
        # Bytecode is valid for as long as its source keeps its size and its time in whole seconds.
        member.type, member.mode, member.mtime, member.size, member.linkname = kind, mode, int(mtime), size, target
        self._out.write(member.tobuf(tarfile.GNU_FORMAT))
        self.files.append(name)
        self.size_bytes += size + 4096

    def _add_content(self, name: str, mode: int, mtime: float, size: int, file: IO[bytes]) -> None:
        """TarFile would read and write a pipe in pieces of a few kilobytes, and each is a call to the file system."""
        self._add_header(name, tarfile.REGTYPE, mode, mtime, size)
        left = size
        while left:
            part = file.read(min(left, _PART_BYTES))
            if not part:
                raise OSError(f"{name} changed while it was packed")
            left -= self._out.write(part)
        self._out.write(bytes(-size % tarfile.BLOCKSIZE))


def _movable_python() -> Optional[str]:
    """The interpreter's folder, unless each node has it already, or it is spread over several folders."""
    prefix = os.path.realpath(sys.base_prefix)
    inside = all(os.path.realpath(path).startswith(f"{prefix}/") for path in (sys.executable, os.__file__))
    return prefix if inside and prefix not in ("/usr", "/usr/local") and elf.read(sys.executable) else None


def _is_of_python(path: str) -> bool:
    """A module's folder may hold much besides Python. Links stand for all that, so its relative paths still work."""
    library = os.path.dirname(os.path.realpath(os.__file__))
    folder, name = os.path.split(path)
    if path.startswith(f"{library}/"):
        unused = any(fnmatch.fnmatch(name, pattern) for pattern in _LINKED_IN_LIBRARY)
        return not (folder == library and unused)
    on_the_way = any(f"{one}/".startswith(f"{path}/") for one in (library, os.path.realpath(sys.executable)))
    return on_the_way or fnmatch.fnmatch(name, "libpython*.so*")


def _imports(name: str) -> bool:
    try:
        importlib.import_module(name)
    except ImportError:
        return False
    return True


def main(size_file: str, environment: str, name: str, base: str, base_name: str) -> None:
    python, real = _movable_python(), os.path.realpath(environment)
    places = {environment: name, real: name, base: base_name, os.path.realpath(base): base_name}
    places.update({python: f"{base_name}/{_PYTHON}"} if python else {})
    with open(1, "wb", buffering=_PART_BYTES, closefd=False) as out:
        pack = Pack(out, name, places)
        pack.add_folder(real, "", lambda path: not _LINKED.search(path))
        if python and name == base_name:
            pack.add_folder(python, _PYTHON, _is_of_python)
        in_use = "lib/python{}.{}/site-packages/hpcflow-in-use.pth".format(*sys.version_info)
        pack.add_text(in_use, _IN_USE.format(f"{_NODE_DISK}/{name}").encode())
        pack.add_text(".pack/check.py", "".join(f"import {one}\n" for one in filter(_imports, _DELICATE)).encode())
        for listing, names in ("texts", pack.texts), ("files", pack.files):
            pack.add_text(f".pack/{listing}", b"".join(os.fsencode(one) + b"\0" for one in names))
        out.write(bytes(tarfile.RECORDSIZE))  # A tar file ends with empty blocks.
    with open(size_file, "w") as file:
        file.write(f"{pack.size_bytes}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
