"""Plan + Site -> docker-compose.yml. The site's options of `docker run` become keys of its one service."""

import math
import os
import shlex
from collections.abc import Callable
from typing import Any

import yaml

from hpcflow.environments.containers import grouped
from hpcflow.findings import Finding, warning
from hpcflow.planning.plan import Plan
from hpcflow.sites.schema import Site
from hpcflow.worker.format.conventions import STOP_GRACE_SECONDS

Service = dict[str, Any]
_HEADING = """\
# docker compose up --build
# `docker compose stop` and Ctrl-C save a checkpoint, and the next `up` continues from there.
# The results belong to whoever owns ./output, or to OUTPUT_OWNER if Docker has to make that folder.
"""
_SHORT = {"-e": "--env", "-v": "--volume", "-p": "--publish", "-u": "--user", "-m": "--memory", "-h": "--hostname"}
_NEEDLESS = ("--init", "--rm", "--gpus=all")  # The service has an init and --gpus-per-node, and `down` removes it.


def _limit(text: str) -> dict[str, Any]:
    name, _, limits = text.partition("=")
    soft, _, hard = limits.partition(":")
    return {name: {"soft": int(soft), "hard": int(hard or soft)}}


def _pair(text: str) -> dict[str, str | None]:
    name, equals, value = text.partition("=")
    return {name: value if equals else None}


def _listed(text: str) -> list[str]:
    return [text]


def _network(text: str) -> str:
    if text not in ("host", "none", "bridge"):
        raise ValueError(text)  # Compose needs to be told more of any other.
    return text


#: Each option with its key in the Compose specification, and what becomes of its value. Lists and tables add up.
_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "--add-host": ("extra_hosts", _listed),
    "--cap-add": ("cap_add", _listed),
    "--cap-drop": ("cap_drop", _listed),
    "--cpus": ("cpus", float),
    "--cpuset-cpus": ("cpuset", str),
    "--device": ("devices", _listed),
    "--dns": ("dns", _listed),
    "--env": ("environment", _pair),
    "--env-file": ("env_file", _listed),
    "--group-add": ("group_add", _listed),
    "--hostname": ("hostname", str),
    "--ipc": ("ipc", str),
    "--memory": ("mem_limit", str),
    "--net": ("network_mode", _network),
    "--network": ("network_mode", _network),
    "--pid": ("pid", str),
    "--pids-limit": ("pids_limit", int),
    "--platform": ("platform", str),
    "--publish": ("ports", _listed),
    "--runtime": ("runtime", str),
    "--security-opt": ("security_opt", _listed),
    "--shm-size": ("shm_size", str),
    "--sysctl": ("sysctls", _pair),
    "--tmpfs": ("tmpfs", _listed),
    "--ulimit": ("ulimits", _limit),
    "--user": ("user", str),
    "--userns": ("userns_mode", str),
    "--uts": ("uts", str),
    "--volume": ("volumes", _listed),
}


def compose_file(plan: Plan, site: Site, data: str) -> tuple[str, list[Finding]]:
    """With what is to be said of the options that it lacks. `data` is the host's path for /data."""
    own_accelerator = bool(plan.gpus_per_node) and not site.accelerator.cuda
    variables = {"DEVICE": "gpu" if plan.gpus_per_node else "cpu", "OUTPUT_OWNER": f"{os.getuid()}:{os.getgid()}"}
    service: Service = {
        "build": "./application",
        "platform": "linux/amd64",  # The workers' packages are for no other.
        "init": True,
        "shm_size": "1gb",
        "stop_grace_period": f"{2 * STOP_GRACE_SECONDS}s",
        # A runtime reads some of the site's variables before the container starts.
        "environment": variables | (site.variables if own_accelerator else {}) | dict.fromkeys(plan.passed_on),
        "volumes": [{"type": "bind", "source": data, "target": "/data", "read_only": True}, "./output:/output"],
    }
    if plan.options.get("image"):  # The user's own may be for any processor.
        del service["platform"]
    if plan.gpus_per_node and site.accelerator.cuda:
        devices = [{"driver": "nvidia", "count": plan.gpus_per_node, "capabilities": ["gpu"]}]
        service["deploy"] = {"resources": {"reservations": {"devices": devices}}}
    options = site.containers.options if site.containers.runtime == "docker" else ()
    lacking = [shlex.join(words) for words in grouped(options) if not _carry(words, service)]
    if service.get("ipc") == "host":  # Then the shared memory is the host's, and Podman refuses a size for it.
        del service["shm_size"]
    if not plan.gpus_per_node and service.get("runtime") in (
        "habana",
        "nvidia",
    ):  # A machine without cards has neither.
        del service["runtime"]
    message = f"docker-compose.yml lacks these options of {site.title}'s containers: {', '.join(lacking)}"
    findings = [warning("container", message, "if they are needed, add their keys to its service")] if lacking else []
    content = {"services": {"application": _literal(service)}}
    return _HEADING + yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf), findings


def _carry(words: list[str], service: Service) -> bool:
    """False for one that Compose is not known to have, or whose value makes no sense."""
    if "=".join(words) in _NEEDLESS:
        return True
    if words == ["--privileged"]:
        service["privileged"] = True
        return True
    name, *values = [*words[0].split("=", 1), *words[1:]]
    try:
        (key, change), (text,) = _KEYS[_SHORT.get(name, name)], values
        value = change(text)
    except (KeyError, ValueError):
        return False
    if key == "volumes" and not (text.startswith("/") and text.split(":")[1:2] not in (["/data"], ["/output"])):
        return False  # A named volume has to be declared, and these two places are taken.
    if isinstance(value, dict):
        value = service.get(key, {}) | value
    elif isinstance(value, list):
        value = list(service.get(key, [])) + [one for one in value if one not in service.get(key, [])]
    service[key] = value
    return True


class _Text(str):
    """A value that is written in quotes, since YAML's versions differ in what they take for a number."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(_Text, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"'))


def _literal(value: Any) -> Any:
    """Compose would take a `$` for the start of a variable."""
    if isinstance(value, dict):
        return {name: _literal(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return _Text(value.replace("$", "$$")) if isinstance(value, str) else value
