"""A user's script with the code beside it, as it is at submission."""

import ast
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hpcflow.findings import Finding, InputError, warning
from hpcflow.options import is_one_line
from hpcflow.tasks.script import Source
from hpcflow.worker.format import folders, modes

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

LIMIT_BYTES, LIMIT_FILES, LIMIT_ENTRIES = 50 * 2**20, 5000, 100_000
_CODE = {".py", ".so"}
_SETTINGS = {".cfg", ".gin", ".ini", ".j2", ".json", ".sh", ".toml", ".txt", ".yaml", ".yml"}
_SETTINGS_LIMIT_BYTES = 2**20
_SIGNS: dict[Literal["horovod", "tf", "mpi"], bytes] = {
    "horovod": rb"(?m)^\s*(?:import|from)\s+horovod\b",
    "tf": rb"(?m)^[^#\n]*(?:MultiWorkerMirroredStrategy|ParameterServerStrategy|TF_CONFIG)",
    "mpi": rb"(?m)^\s*(?:import|from)\s+mpi4py\b",
}
Ignores = list[tuple[Path, "GitIgnoreSpec"]]


@dataclass(frozen=True)
class Snapshot:
    root: Path
    files: list[Path]
    script: Source
    findings: list[Finding]

    def copy_to(self, target: Path) -> None:
        for file in self.files:
            modes.copy_below(self.root, file, target)

    def is_in(self, target: Path) -> bool:
        copies = {file: target / file.relative_to(self.root) for file in self.files}
        return all(copy.is_file() and copy.read_bytes() == file.read_bytes() for file, copy in copies.items())


def take(typed: str) -> Snapshot:
    path = Path(os.path.realpath(os.path.expanduser(typed)))  # Python, too, looks for modules beside a link's target.
    if not path.is_file():
        raise InputError("script", f"there is no script {typed} in {Path.cwd()}", "check its path")
    if not is_one_line(path.name):
        raise InputError("script", f"the name {path.name!r} holds a control character", "rename the script")
    files, left_out = _gather(path)
    source = path.read_bytes()
    try:
        ast.parse(source, path.name)
    except (SyntaxError, ValueError) as failure:
        # Only a warning, since the job's Python is not this one.
        findings = [
            warning("script", f"{typed} does not parse here: {failure}", "correct it, unless your Python takes it")
        ]
    else:
        findings = []
    if left_out and b"__file__" in source:
        message = (
            f"{typed} uses __file__, which will be in the run's code/ folder, and {left_out.name} is not copied there"
        )
        findings.append(warning("script", message, "open data by a path relative to the folder that you submit from"))
    reached = b"\n".join(_imported_sources(path, files))
    kind = next((kind for kind, sign in _SIGNS.items() if re.search(sign, reached)), None)
    commit = _git(path.parent, "rev-parse", "--verify", "HEAD")
    dirty = bool(_git(path.parent, "status", "--porcelain", "--untracked-files=no")) if commit else None
    fits = b".fit(" in reached
    script = Source(entry=path.name, distributes_with=kind, fits=fits, git_commit=commit, git_dirty=dirty)
    return Snapshot(path.parent, files, script, findings)


def _gather(script: Path) -> tuple[list[Path], Path | None]:
    """The files to copy, and an example of data that is left out."""
    files, size, entries, left_out = [script], script.stat().st_size, 0, None
    pending = [(script.parent, _ignores_above(script.parent), False)]
    seen = set()
    while pending:
        folder, ignores, in_data = pending.pop()
        if (real := os.path.realpath(folder)) in seen or not os.access(folder, os.R_OK):
            continue
        seen.add(real)
        ignores = [*ignores, *_ignores_in(folder)]
        for entry in os.scandir(folder):
            path, entries = Path(entry.path), entries + 1
            if entries > LIMIT_ENTRIES or len(files) > LIMIT_FILES or size > LIMIT_BYTES:
                break
            if path == script or folders.SECRET.match(entry.name) or entry.name == "__pycache__":
                continue
            is_data = in_data or bool(entry.is_dir() and folders.DATA_FOLDER.match(entry.name))
            if entry.is_dir() and (folders.holds_runs(path) or _is_environment(path)):
                continue
            if _ignored(path, entry.is_dir(), ignores) or (is_data and entry.is_dir() and not _has_code(path)):
                left_out = left_out or (path if is_data else None)
            elif entry.is_dir():
                pending.append((path, ignores, is_data))
            elif entry.is_file() and _is_code(path, entry.stat().st_size, is_data):
                files.append(path)
                size += entry.stat().st_size
            elif path.suffix in (".csv", ".npy", ".npz", ".gz", ".h5", ".tfrecord", ".parquet"):
                left_out = path
    if entries > LIMIT_ENTRIES or len(files) > LIMIT_FILES or size > LIMIT_BYTES:
        message = f"{script.parent} holds more than the limit of 50 MiB or 5,000 files of code, or 100,000 files in all"
        raise InputError("script", message, "list what the job does not import in a .gitignore there")
    return files, left_out


def _is_code(path: Path, size: int, in_data: bool) -> bool:
    return path.suffix in _CODE or (path.suffix in _SETTINGS and size <= _SETTINGS_LIMIT_BYTES and not in_data)


def _has_code(folder: Path) -> bool:
    """A folder called `data` may be a package."""
    return (folder / "__init__.py").exists() or any(
        e.name.endswith(".py") for e, _ in zip(os.scandir(folder), range(1000), strict=False)
    )


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _ignores_in(folder: Path) -> Ignores:
    path = folder / ".gitignore"
    if not os.path.isfile(path):
        return []
    if path.stat().st_size > _SETTINGS_LIMIT_BYTES:
        raise InputError("script", f"{path} is larger than the limit of 1 MiB", "name folders there, not each file")
    from pathspec import GitIgnoreSpec

    return [(folder, GitIgnoreSpec.from_lines(path.read_text(encoding="utf-8-sig", errors="replace").splitlines()))]


def _ignores_above(folder: Path) -> Ignores:
    """Those up to the top of the repository, unless they ignore the script's folder whole."""
    top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    ignores = [
        found for parent in reversed(folder.parents) if parent.is_relative_to(top) for found in _ignores_in(parent)
    ]
    return [] if _ignored(folder, True, ignores) else ignores


def _ignored(path: Path, is_folder: bool, ignores: Ignores) -> bool:
    verdicts = (
        spec.check_file(f"{path.relative_to(base)}{'/' * is_folder}").include for base, spec in reversed(ignores)
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _imported_sources(script: Path, files: list[Path]) -> list[bytes]:
    """The script and what it seems to import, so that another script beside it does not speak for it."""
    unread = {file for file in files if file.suffix == ".py" and file != script}
    sources = [script.read_bytes()]
    for source in sources:
        lines = b" ".join(re.findall(rb"(?m)^\s*(?:import|from)\s+([^#\n]*)", source)).decode(errors="replace")
        names = set(re.findall(r"\w+", lines))
        named = {file for file in unread if (file.parent.name if file.stem == "__init__" else file.stem) in names}
        unread -= named
        sources += [file.read_bytes() for file in named]
    return sources


def _git(folder: Path, *arguments: str) -> str | None:
    if not shutil.which("git"):
        return None
    result = subprocess.run(
        ["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True, errors="replace"
    )
    return result.stdout.strip() if result.returncode == 0 else None
