"""container: a workload as files for Docker Compose and Apptainer."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcflow import tasks
from hpcflow.api.preparing import PathLike, prepare, tell
from hpcflow.findings import InputError
from hpcflow.planning.plan import Plan
from hpcflow.planning.setup_script import environment_script
from hpcflow.runs import writer
from hpcflow.runs.folder import RunFolder
from hpcflow.scripts import render
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site

_CACHE = "/opt/hpcflow"


def container(workload: PathLike, args: Sequence[object] = (), *, out: PathLike, **options: Any) -> Path:
    """Write a Compose file, a Dockerfile, an Apptainer definition and the run.sh that all three start."""
    workload, words = os.fspath(workload), list(map(str, args))
    site = load_site(options.pop("cluster", None) or "local")
    built_in = tasks.built_in(workload)
    has_data = any(word.partition("=")[0] == "--data" for word in words)
    takes_data = built_in is not None and "--data" in built_in.options()
    words += ["--data", "/data"] * (takes_data and not has_data and "--synthetic" not in words)
    gpus = options.pop("gpus_per_node", options.get("workers_per_node") or 1)
    sizes = {"gpu": gpus, "cpu": 0} if gpus else {"cpu": 0}
    each = {
        device: prepare(
            workload, words, options | {"gpus_per_node": count}, False, packed_for=_one_machine(site, count)
        )
        for device, count in sizes.items()
    }
    first = next(iter(each.values()))
    plan = first.plans[0]
    if other := sorted(set(plan.mounts) - {"data"}):
        raise InputError("container", f"a container sees only /data, so it cannot take --{other[0]}", "leave it out")
    with writer.new_folder(Path(out).expanduser().absolute()) as path:
        source = path / "application" / "src"
        writer.copy_shared(RunFolder(source / "shared"), first.code)
        for device, prepared in each.items():
            (source / device).mkdir()
            writer.write_plan(RunFolder(source / device), prepared.plans[0])
        (source / "build.sh").write_text(f"#!/bin/bash\n{environment_script(plan)}", encoding="utf-8")
        values = _values(plan, site, list(each), plan.mounts["data"] if has_data and plan.mounts else "./data")
        for name in ("docker-compose.yml", "apptainer.def", "application/Dockerfile", "application/src/run.sh"):
            (path / name).write_text(render.container_file(Path(name).name, plan, values), encoding="utf-8")
        (source / "run.sh").chmod(0o755)
        (path / "data").mkdir()
    tell(found for found in first.findings if found.part not in ("site", "account"))
    return path


def _one_machine(site: Site, gpus: int) -> Site:
    """Of a site, a container takes only an accelerator that needs an image of its own."""
    local = load_site("local")
    changes: dict[str, Any] = {"node_types": {"here": local.node_types["here"].model_copy(update={"gpus": gpus})}}
    changes["containers"] = local.containers.model_copy(update={"runtime": "none"})
    if not site.accelerator.cuda:
        changes |= {key: getattr(site, key) for key in ("accelerator", "stacks", "variables", "recipes")}
        changes["defaults"] = local.defaults.model_copy(update={"tensorflow": site.defaults.tensorflow})
    return local.model_copy(update=changes)


def _values(plan: Plan, site: Site, devices: list[str], data: str) -> dict[str, Any]:
    building = [
        "apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*",
        f"pip install --no-cache-dir uv && HPCFLOW_CACHE_DIR={_CACHE} UV_NO_CACHE=1 bash /application/src/build.sh",
    ]
    environment = {"HPCFLOW_ENVIRONMENT": f"{_CACHE}/environments/{plan.environment_key}"}
    runtime = re.search(r"--runtime=(\S+)", " ".join(site.containers.options)) if not site.accelerator.cuda else None
    passed = {name: None for name, value in plan.user_variables.items() if value is None}
    return {
        "devices": devices,
        "data": data,
        "base": plan.container.image if plan.container else f"python:{plan.recipe.python}-slim-bookworm",
        "building": [] if plan.container else building,
        "image_variables": {"HPCFLOW_IN_IMAGE": "1"} | ({} if plan.container else environment),
        "compose_variables": {"DEVICE": devices[0]} | (site.variables if runtime else {}) | passed,
        "nvidia": bool(plan.gpus_per_node) and site.accelerator.cuda,
        "runtime": runtime and runtime[1],
        "probe": shlex.split(site.accelerator.probe or "nvidia-smi -L"),
    }
