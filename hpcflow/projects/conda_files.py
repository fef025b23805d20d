"""Reads an environment.yml. conda gets it again, without its name, its prefix and its pip section."""

import re
from pathlib import Path
from typing import Any

import yaml

from hpcflow import secrets
from hpcflow.environments.conda_file import CondaFile
from hpcflow.findings import InputError, choose_from
from hpcflow.text_files import read_text

_KEYS = ("name", "prefix", "channels", "dependencies", "variables", "platforms", "category")


def read(path: Path) -> tuple[CondaFile, list[str]]:
    """With the lines of its pip section."""
    try:
        values = yaml.load(read_text(path), yaml.BaseLoader)  # All is text, so that 3.10 stays 3.10.
    except (yaml.YAMLError, RecursionError) as failure:
        mark = getattr(failure, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        message = f"{where}: this is not valid YAML: {getattr(failure, 'problem', None) or 'it cannot be read'}"
        raise InputError("requirements", message, "indent with spaces, and start each package with `- `") from None
    values = values if isinstance(values, dict) else {}
    if unknown := [str(key) for key in values if key not in _KEYS]:
        raise InputError("requirements", f"{path}: unknown key {unknown[0][:60]}", choose_from(unknown[0], _KEYS))
    listed = values.get("dependencies")
    if not (listed and isinstance(listed, list)):
        fix = "under `dependencies:`, give a line such as `- python=3.11` for each package"
        raise InputError("requirements", f"{path} has no list of dependencies", fix)
    of_pip = [one for one in listed if isinstance(one, dict) and list(one) == ["pip"]]
    packages = _texts(path, "dependencies", [one for one in listed if one not in of_pip])
    channels, variables = _texts(path, "channels", values.get("channels") or []), values.get("variables") or {}
    if not isinstance(variables, dict) or not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in variables):
        raise InputError("requirements", f"{path}: `variables` has the wrong form", "write each as NAME: value")
    _texts(path, "variables", list(variables.values()))
    if any(re.search(r"/t/[\w-]{20}|://[^/\s]+@", one) for one in [*channels, *packages]) or any(
        secrets.is_secret(*pair) for pair in variables.items()
    ):
        fix = "put the password of a channel in ~/.condarc. For a variable, export it and use --env NAME"
        raise InputError("requirements", f"{path}: a password or token would be stored in the run", fix)
    if odd := [one for one in packages if not re.fullmatch(r"[\w.:/@+*-]+([ =<>!~\[][ -~]*)?", one, re.ASCII)]:
        raise InputError("requirements", f"{path}: {odd[0][:60]!r} is not a package", "write it as numpy=1.26")
    # conda-forge has somebody else's package of that name, too.
    kept = [one for one in packages if not re.match(r"(?i)(.*::)?hpcflow(?![\w-])", one)]
    made = CondaFile(channels=tuple(channels), dependencies=tuple(kept), variables=variables)
    return made, [line for one in of_pip for line in _texts(path, "pip", one["pip"] or [])]


def _texts(path: Path, key: str, values: Any) -> list[str]:
    if not (isinstance(values, list) and all(isinstance(one, str) for one in values)):
        raise InputError(
            "requirements", f"{path}: {key} is not a list of strings", "check its colons and its indentation"
        )
    return [one.strip() for one in values if one.strip()]
