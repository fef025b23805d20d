"""What git knows of a project."""

import os
import re
import shutil
import subprocess
from collections.abc import Container
from pathlib import Path

from hpcflow.worker.format import folders

_MOST_CHANGED = 2000  # Their names must fit on a command line.


def commit(root: Path) -> str | None:
    return os.fsdecode(_git(root, "rev-parse", "--verify", "HEAD")).strip() or None


def tracked_though_ignored(root: Path) -> list[str]:
    return _names(root, "ls-files", "--cached", "--ignored", "--exclude-standard")


def changed(root: Path) -> list[str]:
    """The tracked files that differ from the commit."""
    return _names(root, "diff", "--name-only", "--no-renames", "--relative", "HEAD")


def diff(root: Path, names: list[str], copied: Container[str]) -> bytes:
    """Only of files that are copied and of source code that was deleted, since any other may hold a secret."""
    shown = [
        name
        for name in names
        if name in copied or (folders.SOURCE.match(name) and not re.search(r"(^|/)\.", name) and _gone(root, name))
    ]
    options = ["--no-ext-diff", "--no-textconv", "--no-color", "--relative", "--src-prefix=a/", "--dst-prefix=b/"]
    parts = (shown[start : start + _MOST_CHANGED] for start in range(0, len(shown), _MOST_CHANGED))
    return b"".join(_git(root, "--literal-pathspecs", "diff", *options, "HEAD", "--", *part) for part in parts)


def _gone(root: Path, name: str) -> bool:
    return not (os.path.lexists(root / name) or folders.is_secret(os.path.basename(name)))


def _names(root: Path, command: str, *arguments: str) -> list[str]:
    return [os.fsdecode(name) for name in _git(root, command, "-z", *arguments).split(b"\0") if name]


def _git(folder: Path, *arguments: str) -> bytes:
    if not (shutil.which("git") and any(os.path.exists(one / ".git") for one in (folder, *folder.parents))):
        return b""
    command = ["git", "--no-optional-locks", *arguments]
    result = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return b"" if result.returncode else result.stdout
