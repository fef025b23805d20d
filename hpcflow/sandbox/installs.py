"""Installs what stands behind a sandbox's modules, once for all sandboxes."""

import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from hpcflow.findings import HpcflowError
from hpcflow.places.transports.here import cache_folder

_log = logging.getLogger("hpcflow")


@dataclass
class Software:
    """What loading a module does."""

    bin: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    broken: str | None = None  # why it refuses to load
    libraries: list[Path] = field(default_factory=list)
    origin: str | None = None  # what it really is, in words


def once(name: str, build: Callable[[Path], None]) -> Path:
    path = cache_folder() / "sandbox" / "software" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not (path / "ready").exists():
            _log.info("Installing %s for the sandbox. This happens only once.", name)
            shutil.rmtree(path, ignore_errors=True)
            build(path)
            (path / "ready").touch()
    return path


def run(*command: str | Path, fix: str = "check the network") -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if result.returncode:
        raise HpcflowError("sandbox", f"{Path(command[0]).name} failed: {' '.join(result.stderr.split())[-400:]}", fix)


def uv(*arguments: str | Path) -> None:
    fix = "check the network. An old Python, such as python3.6, must be on the PATH or installed with pyenv"
    run(find_uv_bin(), "--quiet", *arguments, fix=fix)


def interpreter(version: str) -> str:
    """uv has no Python older than 3.8 to download, and does not see those that pyenv has not activated."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    if found := sorted(pyenv.glob(f"versions/{version}.*/bin/python")):
        return str(found[-1])
    return version
