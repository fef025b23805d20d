"""Fills in the options that were not given: from the user's config, then the project's, then HPCFLOW_* variables."""

import os
from pathlib import Path
from typing import Any

from hpcflow.findings import InputError
from hpcflow.options import Options
from hpcflow.sites.loader import site_file, user_config_folder
from hpcflow.text_files import read_toml, validate

# Workers read HPCFLOW_ALLOW_CPU themselves. Stored in a run folder, it would follow a rehearsal to the real cluster.
_FROM_VARIABLES = [name for name in Options.model_fields if name not in ("allow_cpu", "force", "env", "gpu_type")]


def with_defaults(given: dict[str, Any]) -> Options:
    layers = [_from_file(path) for path in _config_files()]
    for name in _FROM_VARIABLES:
        variable = f"HPCFLOW_{name.upper()}"
        if value := os.environ.get(variable):
            layers.append(_checked({name: value}, f"${variable}"))
    layers.append(_checked({name: value for name, value in given.items() if value is not None}, "options"))
    values = {name: value for layer in layers for name, value in layer.items()}
    hosts = values.pop("hosts", {})
    return Options(**{"ssh": hosts.get(Path(values.get("cluster", "")).stem.lower()), **values})


def _config_files() -> list[Path]:
    here = Path.cwd()
    nearest = [path for folder in (here, *here.parents) if os.path.isfile(path := folder / "hpcflow.toml")][:1]
    return [path for path in (user_config_folder() / "config.toml", *nearest) if os.path.isfile(path)]


def _from_file(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in read_toml(path).items():
        name = key.lower().replace("-", "_")
        if name in values:
            raise InputError("config", f"{path} sets {name} twice, in different spellings", "remove one of the two")
        values[name] = value
    if "login_host" in values:  # As a site file calls it.
        values["ssh"] = values.pop("login_host")
    if "ssh" in values and path.parent != user_config_folder():
        message = f"{path} names a host for ssh. That is not allowed in a project, because others can write its files"
        raise InputError("config", message, f"move that setting to {user_config_folder() / 'config.toml'}")
    by_cluster = values.pop("ssh") if isinstance(values.get("ssh"), dict) else {}
    hosts = {name.lower(): _checked({"ssh": host}, str(path))["ssh"] for name, host in by_cluster.items()}
    values = _checked(values, str(path))
    for name in {"requirements", "venv", "project"} & set(values):
        values[name] = path.parent / os.path.expanduser(values[name])
    if values.get("cluster", "").lower().endswith(".toml"):
        values["cluster"] = site_file(values["cluster"], beside=path)
    return _checked(values, str(path)) | ({"hosts": hosts} if hosts else {})


def _checked(values: dict[str, Any], place: str) -> dict[str, Any]:
    plain = {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}
    return validate(Options, plain, place).model_dump(exclude_unset=True)
