"""Reads the packages that a project names into lines that can be stored in a run folder, and installed anywhere.

pip does the installing, and so reads every line again. This only finds what pip cannot know: the files that have to go
along, the project's own code, and the lines for what the job has already.
"""

import hashlib
import os
import re
import urllib.parse
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from hpcflow import secrets
from hpcflow.environments.conda_file import CondaFile
from hpcflow.findings import Finding, InputError, note, warning
from hpcflow.projects import conda_files, dependencies, files, metadata, signs
from hpcflow.text_files import read_text
from hpcflow.worker.format import manifest

_TENSORFLOW = re.compile(r"tensorflow(-cpu|-gpu|-macos|-intel)?")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")
_OPTIONS = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_WITH_A_VALUE = "index-url extra-index-url find-links trusted-host no-binary only-binary use-feature"
_SWITCHES = "no-index pre prefer-binary"
_ON_THE_NODE = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64", "os_name": "posix"}
_MOST_FILES = 100  # that include each other


@dataclass
class Needs:
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    tensorflow: SpecifierSet = field(default_factory=SpecifierSet)
    tensorflow_at: str = ""  # the place of that pin
    uses_mpi: bool = False
    carried: dict[str, Path] = field(default_factory=dict)  # each file by its place in the run folder
    conda: CondaFile | None = None
    findings: list[Finding] = field(default_factory=list)


def read(typed: str, project: Path | None, python: str, has_stack: bool) -> Needs:
    """`python` is the job's usual one. Unless the environment `has_stack`, TensorFlow is installed like any other."""
    name, extras = _without_extras(typed)
    path = Path(name).expanduser()
    is_conda = path.suffix.lower() in (".yml", ".yaml")
    reader = _Reader(project, python, has_stack and not is_conda)
    if is_conda:
        reader.needs.conda, lines = conda_files.read(path)
        reader.lines(((f"{path}, under pip", line) for line in lines), path.parent)
    elif path.is_dir() or path.name.lower() in ("setup.py", "setup.cfg"):
        reader.package(path if path.is_dir() else path.parent, extras)
    elif path.suffix.lower() == ".toml":
        reader.package(path.parent, extras, path)
    elif path.name.startswith("Pipfile") or path.suffix == ".lock":
        way = {"P": "pipenv requirements", "p": "poetry export", "u": "uv export"}.get(
            path.name[0], "the tool's export command"
        )
        fix = f"save the output of `{way}` and give that file, or give the pyproject.toml"
        raise InputError("requirements", f"hpcflow cannot read the format of {path}", fix)
    else:
        reader.file(path)
    return reader.needs


class _Reader:
    def __init__(self, project: Path | None, python: str, has_stack: bool) -> None:
        self.needs = Needs()
        self._project, self._has_stack = project, has_stack
        short = ".".join(python.split(".")[:2])
        self._markers = _ON_THE_NODE | {"python_version": short, "python_full_version": f"{short}.99", "extra": ""}
        self._read: set[object] = set()
        try:
            own = metadata.read(project).name if project else None
        except InputError:  # The snapshot has said so.
            own = None
        self._own_name = own and canonicalize_name(own)

    def file(self, path: Path, constrains: bool = False) -> None:
        if not self._is_new((os.path.realpath(path), constrains)):
            return
        lines, held = [], ""
        for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path)), 1):
            held += re.sub(r"(^|\s)#.*", "", line).rstrip()
            if held.endswith("\\"):
                held = held[:-1] + " "
            else:
                lines.append((f"{path}, line {number}", held))
                held = ""
        self.lines([*lines, (str(path), held)], path.parent, constrains)

    def package(self, folder: Path, extras: Iterable[str], file: Path | None = None) -> None:
        """Only what it needs. Its own code is in the snapshot."""
        for extra in ["", *extras]:
            if self._is_new((os.path.realpath(folder), "extra", extra)):
                self.lines(dependencies.of(folder, extra, file), folder)

    def _is_new(self, key: object) -> bool:
        if len(self._read) > _MOST_FILES:
            raise InputError(
                "requirements", f"more than the limit of {_MOST_FILES} files include each other", "merge some of them"
            )
        is_new = key not in self._read
        self._read.add(key)
        return is_new

    def lines(self, lines: Iterable[tuple[str, str]], folder: Path, constrains: bool = False) -> None:
        for place, line in lines:
            if "--hash" in line or line.strip() == "--require-hashes":
                self._say("the hashes are not checked, because the packages that hpcflow adds have no hashes")
            text = re.sub(r"(^|\s)(--hash[= ]\S+|--require-hashes)", "", line).strip()
            if _holds_a_secret(text):
                fix = "write ${NAME} instead and export that variable, or put the password in ~/.netrc"
                raise InputError("requirements", f"{place}: a password or token would be stored in the run", fix)
            if text.startswith("-"):
                self._option(place, text, folder, constrains)
            elif text:
                self._requirement(place, text, folder, constrains)

    def _option(self, place: str, text: str, folder: Path, constrains: bool) -> None:
        flag, value = re.fullmatch(r"(?s)(-[^-]|--[\w-]*|-)[=\s]*(.*)", text).groups()  # type: ignore[union-attr]
        name = _OPTIONS.get(flag, flag)[2:]
        value = value[1:-1] if re.fullmatch(r"""(["']).*\1""", value) else value
        if name in ("requirement", "constraint") and value:
            if "://" in value:
                self.needs.lines.append(f"--{name} {value}")
            elif not os.path.isfile(folder / value):
                raise InputError("requirements", f"{place}: there is no file {folder / value}", "correct the path")
            else:
                self.file(folder / value, constrains or name == "constraint")
        elif name == "editable" and value:
            self._requirement(place, value, folder, constrains)
        elif name == "find-links" and value and "://" not in value and (found := _near(value, folder)):
            self.needs.lines.append(f"--find-links {self._carry(found, _archives_in(found))}")
        elif (name in _WITH_A_VALUE.split() and value) or name in _SWITCHES.split():
            self.needs.lines.append(f"--{name} {value}".strip())
        else:
            message = f"{place}: {flag} is not an option for a requirements file, or its value is missing"
            raise InputError("requirements", message, "correct or remove the line")

    def _requirement(self, place: str, text: str, folder: Path, constrains: bool) -> None:
        text, *options = re.split(r"\s+(?=--(?:config-settings|global-option|install-option)\b)", text, maxsplit=1)
        target, marker = [*re.split(r"\s;|;\s" if "://" in text else ";", text, maxsplit=1), ""][:2]
        target, marker = target.strip(), marker.strip()
        location = re.sub(r"^[\w.-]+\s*(\[[^]]*\])?\s*@\s*(?=file:|[./])", "", target)
        if location.startswith((".", "/", "~", "file:")) or ("://" not in location and _looks_local(location, folder)):
            if self._applies(place, marker):
                self._local(place, location, folder, text)
            return
        if re.match(r"[a-z+]+://|git\+git@", target):
            named = re.search(r"[#&]egg=([\w.-]+)", target) or re.search(
                r"([\w.-]+?)(\.git|-\d[^/]*)?(@[^/]*)?(#.*)?$", target
            )
            name, found = canonicalize_name(named[1] if named else ""), None
        else:
            try:
                found = Requirement(text)
            except InvalidRequirement:
                raise _not_a_requirement(place, text) from None
            name, text = canonicalize_name(found.name), str(found)
        if not self._is_provided(place, name, found, marker, constrains):
            (self.needs.constraints if constrains else self.needs.lines).append(" ".join([text, *options]))

    def _is_provided(self, place: str, name: str, found: Requirement | None, marker: str, constrains: bool) -> bool:
        if name == "hpcflow":
            self._say("the line for hpcflow is ignored: the job has a copy, and PyPI's is a different project")
        elif name == self._own_name and self._project:
            self.package(self._project, found.extras if found else ())
        elif _TENSORFLOW.fullmatch(name):
            if found and found.specifier and self._applies(place, marker):
                self.needs.tensorflow &= found.specifier
                self.needs.tensorflow_at = place
            if self._has_stack and not (found and not found.url):
                self._say(f"{place}: TensorFlow from a URL or a file is ignored. The job uses the site's TensorFlow")
            return self._has_stack
        elif name in ("horovod", "mpi4py"):
            self.needs.uses_mpi |= not constrains and self._applies(place, marker)
            return self._has_stack
        elif name == "tensorflow-metal" and not marker:
            self._say("tensorflow-metal is ignored, since it is for a Mac")
        else:
            return False
        return True

    def _applies(self, place: str, marker: str) -> bool:
        try:
            return not marker or Marker(marker).evaluate(self._markers)
        except ValueError:
            raise InputError("requirements", f"{place}: {marker[:60]!r} is not a marker", "correct it") from None

    def _local(self, place: str, location: str, folder: Path, line: str) -> None:
        if location.startswith("file:"):
            location = urllib.parse.unquote(re.sub(r"^file:(//)?|#.*", "", location))
        name, extras = _without_extras(location)
        path = _near(name, folder)
        if path is None:
            fix = "correct the path. If `pip freeze` wrote it, use `pip list --format=freeze` instead"
            if not name.startswith("/"):
                raise InputError("requirements", f"{place}: there is no {name[:200]}", fix)
            self.needs.lines.append(line)  # It may be on the cluster.
            self.needs.findings.append(
                warning("requirements", f"{place}: there is no {name[:200]} on this machine", fix)
            )
        elif path == self._project:
            self.package(path, extras)
        elif path.is_dir() and not any((path / one).exists() for one in ("pyproject.toml", "setup.py")):
            raise InputError("requirements", f"{place}: {path} has no pyproject.toml or setup.py", "correct the path")
        elif (
            canonicalize_name((metadata.read(path).name or "") if path.is_dir() else path.name.split("-")[0])
            == "hpcflow"
        ):
            self._is_provided(place, "hpcflow", None, "", False)
        else:
            names = files.gather(path).copied if path.is_dir() else None
            self.needs.lines.append(self._carry(path, names) + (f"[{','.join(extras)}]" if extras else ""))

    def _carry(self, path: Path, names: list[str] | None) -> str:
        """Its place in the run folder is named after its content, so that a change to it is installed anew."""
        sources = {path.name: path} if names is None else {f"{path.name}/{name}": path / name for name in names}
        digest = hashlib.sha256()
        for name, source in sources.items():
            with source.open("rb") as file:
                digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
        self.needs.uses_mpi |= any(map(_imports_mpi, sources.values()))
        place = f"{manifest.LOCAL_PACKAGES}/{digest.hexdigest()[:10]}"
        plain = re.sub(r"[^\w.+-]", "_", path.name, flags=re.ASCII)
        self.needs.carried |= {f"{place}/{plain}{name[len(path.name) :]}": source for name, source in sources.items()}
        return f"./{place}/{plain}"

    def _say(self, message: str) -> None:
        if (found := note("requirements", message)) not in self.needs.findings:
            self.needs.findings.append(found)


def _without_extras(text: str) -> tuple[str, list[str]]:
    match = re.fullmatch(r"(.+)\[([\w\s,.-]*)\]", text)
    return (match[1], re.findall(r"[\w.-]+", match[2])) if match and not os.path.exists(text) else (text, [])


def _looks_local(text: str, folder: Path) -> bool:
    return text.lower().endswith(_ARCHIVES) or (
        "/" in text and "@" not in text and bool(_near(_without_extras(text)[0], folder))
    )


def _near(name: str, folder: Path) -> Path | None:
    """pip looks in the current folder, where its user has usually gone to the file's."""
    places = (base / os.path.expanduser(name) for base in (folder, Path.cwd()))
    found = [Path(os.path.realpath(place)) for place in places if os.path.exists(place)]
    packages = (one for one in found if any(os.path.exists(one / name) for name in ("pyproject.toml", "setup.py")))
    return next(packages, found[0] if found else None)


def _archives_in(folder: Path) -> list[str] | None:
    return sorted(path.name for path in folder.iterdir() if path.name.endswith(_ARCHIVES)) if folder.is_dir() else None


def _imports_mpi(path: Path) -> bool:
    def texts() -> Iterator[bytes]:
        if path.suffix == ".py":
            yield path.read_bytes()
        elif path.suffix == ".whl" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as wheel:
                yield from (wheel.read(name) for name in wheel.namelist() if name.endswith(".py"))

    return any(re.search(signs.IMPORTS_MPI.encode(), text) for text in texts())


def _holds_a_secret(text: str) -> bool:
    """pip puts a variable's value in place of ${NAME}."""
    rest = re.sub(r"://([\w.-]+:)?\$\{\w+\}(:\$\{\w+\}|:x-oauth-basic)?@|\$\{\w+\}", "", text)
    return bool(re.search(r"://(?!git@)[^/\s]+@", rest)) or secrets.is_secret("", rest)


def _not_a_requirement(place: str, text: str) -> InputError:
    fix = "give one package on each line, such as numpy>=1.24"
    if re.fullmatch(r"[\w.-]+=[\w.*+]+(=\w+)?", text):
        fix = "pip needs ==. If conda wrote this file, use `conda env export > environment.yml` and give that file"
    return InputError("requirements", f"{place}: {text[:60]!r} is not a requirement", fix)
