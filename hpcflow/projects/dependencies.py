"""The packages that a project's own pyproject.toml or setup.py asks for."""

import email
import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from hpcflow.findings import InputError, choose_from
from hpcflow.projects import files, metadata
from hpcflow.worker.format import modes


def of(folder: Path, extra: str, file: Path | None = None) -> Iterator[tuple[str, str]]:
    """Each line with its place. The `extra` "" has those that it always needs. `file` is one that the user named."""
    usual = (folder / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    place = file or next(filter(os.path.isfile, usual), None)
    if place is None or not os.path.isfile(place):
        raise InputError("requirements", f"there is no {file or folder / 'pyproject.toml'}", "check the path")
    found = metadata.read(folder, file)
    if file and not found.name and found.dependencies == {}:
        fix = "list them under [project] as dependencies = [...], or give a requirements.txt"
        raise InputError("requirements", f"{file} names no packages", fix)
    listed = _as_built(folder) if found.dependencies is None else found.dependencies
    by_name = {str(canonicalize_name(name)): lines for name, lines in listed.items()}
    if extra and canonicalize_name(extra) not in by_name:
        raise InputError("requirements", f"{place} has no extra {extra}", choose_from(extra, filter(None, listed)))
    sources = {canonicalize_name(name): source for name, source in found.sources.items()}
    for line in by_name.get(canonicalize_name(extra), []):
        name = canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])
        yield str(place), _from_source(place, line, sources[name]) if name in sources else line


def _from_source(place: Path, line: str, source: object) -> str:
    """The index may have somebody else's package of that name."""
    name = re.split(r"[^\w.-]", line.strip())[0]
    extras, marker = "".join(re.findall(r"^[^;]*?(\[.*?\])", line)), "".join(re.findall(r";.*", line))
    if isinstance(source, dict) and "path" in source:
        return f"{os.path.join('.', source['path'])}{extras} {marker}"
    if isinstance(source, dict) and (address := source.get("git") or source.get("url")):
        at = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        below = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"{name}{extras} @ {'git+' if 'git' in source else ''}{address}{at}{below} {marker}"
    message = f"{place} takes {name} from a separate index or a workspace, under [tool.uv.sources]"
    fix = "save the output of `uv export --no-hashes`, add the URL of that index, and give the file to --requirements"
    raise InputError("requirements", message, fix)


def _as_built(folder: Path) -> dict[str, list[str]]:
    """Only its build can tell. That is done on a copy, since a build leaves files behind."""
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary, "project")
        modes.copy_all(folder, files.gather(folder).copied, copy)
        if os.path.isdir(folder / ".git"):  # Its version may come from there.
            (copy / ".git").symlink_to(folder / ".git")
        command = [find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", temporary, str(copy)]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if result.returncode:
            said = " ".join(result.stderr.split())[-400:]
            message = f"hpcflow had to build {folder} to find the packages that it needs, and the build failed: {said}"
            raise InputError("requirements", message, "list them in a requirements.txt, without the project itself")
        with zipfile.ZipFile(next(Path(temporary).glob("*.whl"))) as wheel:
            text = wheel.read(next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")))
    listed: dict[str, list[str]] = {}
    for line in email.message_from_bytes(text).get_all("Requires-Dist", []):
        found = Requirement(line)
        extra = re.search(r'extra == "(.*?)"', str(found.marker))
        always = re.sub(r'extra == ".*?"', 'os_name == "posix"', str(found))
        listed.setdefault(extra[1] if extra else "", []).append(always.removesuffix('; os_name == "posix"').strip())
    return listed
