"""What a project says of itself in pyproject.toml, setup.cfg or setup.py. None of its code is run."""

import ast
import configparser
import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcflow.findings import InputError
from hpcflow.text_files import read_text, read_toml


@dataclass
class Metadata:
    name: str | None = None
    version: str | None = None
    package_folders: list[str] = field(default_factory=list)  # other than the root, such as src
    commands: dict[str, str] = field(default_factory=dict)  # console entry points, as module:function
    #: By extra, with "" for those that it always needs. None where only its build can tell.
    dependencies: dict[str, list[str]] | None = field(default_factory=dict)
    sources: dict[str, Any] = field(default_factory=dict)  # uv's, of packages that are not on an index


def read(root: Path, pyproject: Path | None = None) -> Metadata:
    """Raises InputError for a file that is damaged."""
    found, last = Metadata(), pyproject.name if pyproject else "pyproject.toml"
    for name, reader in {"setup.cfg": _setup_cfg, "setup.py": _setup_py, last: _pyproject}.items():
        if os.path.isfile(root / name):
            try:
                reader(root / name, found)
            except (AttributeError, TypeError, ValueError, configparser.Error) as failure:
                message = f"{root / name} is not a package description that pip accepts: {failure}"
                raise InputError("project", message, "correct it, so that `pip install .` works") from None
    declared = [os.path.normpath(one) for one in found.package_folders]
    usual = [] if (root / "src/__init__.py").exists() and "src" not in declared else ["src"]
    found.package_folders = [
        one for one in dict.fromkeys([*declared, *usual]) if not one.startswith((".", "/")) and (root / one).is_dir()
    ]
    found.commands = {
        name: re.sub(r"\s|\[.*", "", target)
        for name, target in found.commands.items()
        if re.fullmatch(r"\w[\w.+-]*", name) and re.fullmatch(r"[\w.]+\s*:\s*[\w.]+\s*(\[.*)?", str(target).strip())
    }
    return found


def _pyproject(path: Path, found: Metadata) -> None:
    values = read_toml(path)
    project, tool = values.get("project", {}), values.get("tool", {})
    poetry, setuptools = tool.get("poetry", {}), tool.get("setuptools", {})
    found.name = project.get("name") or poetry.get("name") or found.name
    found.version = project.get("version") or poetry.get("version") or found.version
    found.commands |= poetry.get("scripts", {}) | project.get("scripts", {})
    found.sources = dict(tool.get("uv", {}).get("sources", {}))
    packages = setuptools.get("packages")
    found.package_folders += [
        *filter(None, [setuptools.get("package-dir", {}).get("")]),
        *(packages.get("find", {}).get("where", []) if isinstance(packages, dict) else []),
        *(one["from"] for one in poetry.get("packages", []) if "from" in one),
    ]
    dynamic = setuptools.get("dynamic", {}).get("dependencies", {}).get("file")
    if dynamic:
        always = [f"-r {name}" for name in ([dynamic] if isinstance(dynamic, str) else dynamic)]
    elif "dependencies" in project.get("dynamic", []) or ("dependencies" in poetry and "dependencies" not in project):
        found.dependencies = None
        return
    elif not project:
        return
    else:
        always = project.get("dependencies", [])
    found.dependencies = {"": always, **project.get("optional-dependencies", {})}
    for extra, lines in found.dependencies.items():
        if not (isinstance(lines, list) and all(isinstance(line, str) for line in lines)):
            raise ValueError(f"{extra or 'dependencies'} is not a list of strings")


def _setup_cfg(path: Path, found: Metadata) -> None:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(read_text(path))

    def lines(section: str, key: str) -> list[str]:
        return [line.strip() for line in parser.get(section, key, fallback="").splitlines() if line.strip()]

    found.name, found.version = (parser.get("metadata", key, fallback=None) for key in ("name", "version"))
    found.package_folders += [line[1:].strip() for line in lines("options", "package_dir") if line.startswith("=")]
    found.commands |= _pairs(lines("options.entry_points", "console_scripts"))
    extras = parser.options("options.extras_require") if parser.has_section("options.extras_require") else []
    listed = {"": lines("options", "install_requires"), **{one: lines("options.extras_require", one) for one in extras}}
    found.dependencies = {extra: [re.sub(r"^file:", "-r ", line) for line in own] for extra, own in listed.items()}


def _setup_py(path: Path, found: Metadata) -> None:
    try:
        tree = ast.parse(read_text(path))
    except SyntaxError:
        found.dependencies = None
        return
    constants = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    mentions = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")]
    given = {keyword.arg: keyword.value for call in calls for keyword in call.keywords}
    values: dict[str | None, Any] = {}
    for name, node in given.items():
        if isinstance(node, ast.Name) and mentions.count(node.id) == 2:  # Nothing changes it in between.
            node = constants.get(node.id, node)
        with contextlib.suppress(ValueError):
            values[name] = ast.literal_eval(node)
    found.name, found.version = values.get("name", found.name), values.get("version", found.version)
    found.package_folders += filter(None, [values.get("package_dir", {}).get("")])
    if isinstance(values.get("entry_points"), dict):
        found.commands |= _pairs(_as_list(values["entry_points"].get("console_scripts", [])))
    if any(name in given and name not in values for name in ("install_requires", None)):
        found.dependencies = None
    elif found.dependencies is not None:
        own = {"": values["install_requires"]} if "install_requires" in values else {}
        found.dependencies |= {name: _as_list(one) for name, one in (own | values.get("extras_require", {})).items()}


def _as_list(value: Any) -> list[str]:
    return [line.strip() for line in (value.splitlines() if isinstance(value, str) else value) if line.strip()]


def _pairs(lines: list[str]) -> dict[str, str]:
    return {name.strip(): target.strip() for name, _, target in (line.partition("=") for line in lines)}
