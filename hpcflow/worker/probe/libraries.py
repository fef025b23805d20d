"""The CUDA libraries that the dynamic loader would find, searched for in its order and without loading any."""

import contextlib
import os
import re
import shutil
import sys
from typing import Any, Dict, Iterator, List, Optional, Tuple

from hpcflow.worker.format import programs
from hpcflow.worker.probe import elf, packages

_WANTED = re.compile(r"lib(cu(da|dart|blas|blasLt|fft|rand|solver|sparse|dnn)|nvJitLink|nvidia-ml)\.so\.[\d.]+$")
_DEFAULT_FOLDERS = ["/lib64", "/usr/lib64", "/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib", "/usr/lib"]


def found_by(binary: Optional[str]) -> Dict[str, Dict[str, Any]]:
    """By the name that `binary` would ask for."""
    found: Dict[str, Dict[str, Any]] = {}
    for name, path in _candidates(elf.read(binary) if binary else None):
        library = None if name in found else elf.read(path)
        if library:
            beside = {name for name, _ in _in_folders(library.rpath + library.runpath)}
            found[name] = {
                "path": os.path.realpath(path),
                "soname": library.soname,
                "needs": [need for need in library.needed if _WANTED.match(need) and need not in beside],
            }
    return found


def in_wheels() -> Dict[str, str]:
    """The libraries of the nvidia-* packages, with their folders. Being installed does not mean being found."""
    return {name: os.path.dirname(path) for name, path in _in_folders(packages.files("nvidia/*/lib"))}


def _candidates(caller: Optional[elf.Library]) -> Iterator[Tuple[str, str]]:
    if not (caller and caller.runpath):
        python = elf.read(os.path.realpath(sys.executable))  # A conda Python's RPATH serves all that it loads.
        yield from _in_folders((caller.rpath if caller else []) + (python.rpath if python else []))
    variable = os.environ.get("LD_LIBRARY_PATH")
    yield from _in_folders([folder or "." for folder in re.split("[:;]", variable)] if variable else [])
    yield from _in_folders(caller.runpath if caller else [])
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin")
    cache = programs.call([ldconfig, "-p"])[1] if ldconfig else ""
    yield from ((name, path) for name, path in re.findall(r"(\S+) \(.*\) => (.+)", cache) if _WANTED.match(name))
    yield from _in_folders(_DEFAULT_FOLDERS)


def _in_folders(folders: List[str]) -> Iterator[Tuple[str, str]]:
    for folder in dict.fromkeys(folders):
        with contextlib.suppress(OSError):
            yield from [(name, os.path.join(folder, name)) for name in os.listdir(folder) if _WANTED.match(name)]
