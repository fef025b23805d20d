"""Writes a workload as files for Docker Compose and Apptainer."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcflow import tasks
from hpcflow.api import PathLike
from hpcflow.bash import quoting
from hpcflow.bash.templates import joined, piece
from hpcflow.compat.recipes import UNKNOWN
from hpcflow.findings import InputError
from hpcflow.lifecycle.create import write_plan
from hpcflow.lifecycle.prepare import prepare, request_for, resized, tell
from hpcflow.options import Options
from hpcflow.planning.plan import Plan
from hpcflow.planning.setup_script import environment_script
from hpcflow.runs import writer
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.text_files import validate

_CACHE = "/opt/hpcflow"


def container(workload: PathLike, args: Sequence[object] = (), *, out: PathLike, **options: Any) -> Path:
    """Write a Compose file, a Dockerfile, an Apptainer definition and the run.sh that all three start."""
    workload, words = os.fspath(workload), list(map(str, args))
    site = load_site(options.pop("cluster", None) or "local")
    built_in = tasks.built_in(workload)
    has_data = any(word.partition("=")[0] == "--data" for word in words)
    takes_data = built_in is not None and "--data" in built_in.options()
    if takes_data and not has_data and "--synthetic" not in words:
        words += ["--data", "/data"]
    typed = options.pop("gpus_per_node", options.get("workers_per_node") or 1)
    gpus = validate(Options, {"gpus_per_node": typed}, "options").gpus_per_node
    sizes = {"gpu": gpus, "cpu": 0} if gpus else {"cpu": 0}
    request, _ = request_for(workload, words, options | {"cluster": "local"})
    each = {
        device: prepare(
            [resized(request, {"nodes": None, "gpus_per_node": count})],
            _one_machine(site, count),
            starts_here=False,
            packed=True,
        )
        for device, count in sizes.items()
    }
    first = next(iter(each.values()))
    plan = first.plans[0]
    if other := sorted(set(plan.mounts) - {"data"}):
        raise InputError("container", f"a container sees only /data, so it cannot take --{other[0]}", "leave it out")
    with writer.new_folder(Path(out).expanduser().absolute()) as path:
        source = path / "application" / "src"
        writer.copy_shared(RunFolder(source / "shared"), first.code, first.local_packages)
        for device, prepared in each.items():
            (source / device).mkdir()
            write_plan(RunFolder(source / device), prepared.plans[0])
        (source / "build.sh").write_text(f"#!/bin/bash\n{environment_script(plan)}", encoding="utf-8")
        values = _values(plan, site, list(each), plan.mounts["data"] if has_data and plan.mounts else "./data")
        for name in ("docker-compose.yml", "apptainer.def", "application/Dockerfile", "application/src/run.sh"):
            (path / name).write_text(joined(piece(f"container/{Path(name).name}.j2", **values)), encoding="utf-8")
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
    runtime = re.search(r"--runtime=(\S+)", " ".join(site.containers.options)) if not site.accelerator.cuda else None
    nvidia = bool(plan.gpus_per_node) and site.accelerator.cuda
    variables = {"DEVICE": devices[0]} | (site.variables if runtime else {})
    lines = [f"{name}: {json.dumps(value.replace('$', '$$'))}" for name, value in variables.items()]
    probe = quoting.words(shlex.split(site.accelerator.probe or "nvidia-smi -L"))
    return _image(plan) | {
        "workload": plan.workload,
        "devices": devices,
        "default_device": f"$({probe} &> /dev/null && echo gpu || echo cpu)" if "gpu" in devices else "cpu",
        "data": data,
        "linking": ['ln -sfn mounted/data "$output/data"'] if plan.task.users_code else [],
        "compose_variables": [*lines, *(f"{name}:" for name, value in plan.user_variables.items() if value is None)],
        "runtimes": [runtime[1]] if runtime else [],
        "gpu_counts": [plan.gpus_per_node] if nvidia else [],
        "apptainer_run": "apptainer run --nv" if nvidia else "apptainer run",
    }


def _image(plan: Plan) -> dict[str, Any]:
    """One that the job names has all that it needs. Otherwise the environment is built into one of Python's."""
    variables = {"HPCFLOW_IN_IMAGE": "1"}
    if plan.container:
        return {"base": plan.container.image, "building": [], "image_variables": variables}
    building = [
        "apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*",
        f"pip install --no-cache-dir uv && HPCFLOW_CACHE_DIR={_CACHE} UV_NO_CACHE=1 bash /application/src/build.sh",
    ]
    python = "3" if plan.recipe.python == UNKNOWN else plan.recipe.python
    variables["HPCFLOW_ENVIRONMENT"] = f"{_CACHE}/environments/{plan.environment_key}"
    return {"base": f"python:{python}-slim-bookworm", "building": building, "image_variables": variables}
