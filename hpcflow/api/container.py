"""Writes a workload as files for Docker Compose and Apptainer."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpcflow import environments, places, tasks
from hpcflow.api import PathLike
from hpcflow.bash import quoting
from hpcflow.bash.templates import joined, piece
from hpcflow.environments import containers
from hpcflow.findings import Finding, InputError, note, shell_path, warning
from hpcflow.lifecycle.prepare import Prepared, prepare, request_for, resized, tell
from hpcflow.options import Options
from hpcflow.planning import image_build
from hpcflow.planning.compose import compose_file
from hpcflow.planning.job_script import scripts
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Request
from hpcflow.projects import requirements, root
from hpcflow.runs import writer
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site
from hpcflow.sites.schema import Site
from hpcflow.text_files import validate

_OF_A_HOST = {"venv": None, "conda": None, "module": ()}  # A config file may name them.


def container(workload: PathLike, args: Sequence[object] = (), *, out: PathLike, **options: Any) -> Path:
    """Write the files that run your training with Docker Compose or Apptainer. Return the path of their folder.

    The folder contains a Compose file, a Dockerfile, an Apptainer definition, and the `run.sh` that all three start.

    Parameters
    ----------
    out
        The folder to create.
    """
    workload, words = os.fspath(workload), list(map(str, args))
    site = load_site(options.pop("cluster", None) or "local")
    built_in = tasks.built_in(workload)
    has_data = any(word.partition("=")[0] == "--data" for word in words)
    takes_data = built_in is not None and "--data" in built_in.options()
    if takes_data and not has_data and "--synthetic" not in words:
        words += ["--data", "/data"]
    typed = options.pop("gpus_per_node", options.get("workers_per_node") or 1)
    gpus = validate(Options, {"gpus_per_node": typed}, "options").gpus_per_node or 0
    asked, _ = request_for(workload, words, options | {"cluster": "local"})
    request = asked.model_copy(update=_OF_A_HOST)
    needs = _for_a_named_image(request, _one_machine(site, gpus))
    if needs:
        request = request.model_copy(update={"requirements": None})
    each = {
        device: prepare(
            [resized(request, {"nodes": None, "gpus_per_node": count})],
            _one_machine(site, count),
            starts_here=False,
            packed=True,
        )
        for device, count in ({"gpu": gpus, "cpu": 0} if gpus else {"cpu": 0}).items()
    }
    first = next(iter(each.values()))
    plan = first.plans[0]
    if labels := plan.mounts.get("labels"):
        message = f"a container sees only /data, and the validation images' labels are in {labels}"
        raise InputError(
            "container", message, "give --data a folder that also contains that file, and leave out --labels"
        )
    if other := sorted(set(plan.mounts) - {"data"}):
        raise InputError("container", f"a container sees only /data, so it cannot take --{other[0]}", "leave it out")
    data = plan.mounts["data"] if has_data and plan.mounts else None
    build = image_build.of(plan, needs.lines if needs else (), needs.constraints if needs else ())
    compose, of_options = compose_file(plan, site, data or "./data")
    values = {"base": build.base, "layers": build.layers, "image_variables": build.variables}
    texts = {
        "docker-compose.yml": compose,
        "apptainer.def": joined(piece("container/apptainer.def.j2", apptainer_run=_run(plan, site, data), **values)),
        "application/Dockerfile": joined(piece("container/Dockerfile.j2", **values)),
        "application/src/run.sh": _run_script(first, site, list(each), data),
        **{f"application/src/{name}": text for name, text in build.scripts.items()},
    }
    path = Path(out).expanduser().absolute()
    _write(path, texts, each, needs.carried if needs else first.local_packages)
    untrue = ("site", "account", "requirements") if needs else ("site", "account")
    tell(_with_a_containers_fix(found, path) for found in first.findings if found.part not in untrue)
    tell([*(needs.findings if needs else []), *of_options, *_remarks(asked, needs.lines if needs else plan.packages)])
    return path


def _with_a_containers_fix(found: Finding, path: Path) -> Finding:
    """`container` has no --distribute, and a container sees no absolute path of the host's."""
    if "add --distribute" in (found.fix or ""):
        return warning(found.part, found.message, "ask for one worker, or use Horovod or MultiWorkerMirroredStrategy")
    if found.part != "data" or "absolute path" not in (found.fix or ""):
        return found
    fix = f"put data into {shell_path(path / 'data')}, which your code sees as data/. Copy other files with --include"
    return warning(found.part, found.message, fix)


def _one_machine(site: Site, gpus: int) -> Site:
    """Of a site, a container's job takes only an accelerator that needs an image of its own."""
    local = load_site("local")
    changes: dict[str, Any] = {"node_types": {"here": local.node_types["here"].model_copy(update={"gpus": gpus})}}
    changes["containers"] = local.containers.model_copy(update={"runtime": "none"})
    if not site.accelerator.cuda:
        changes |= {key: getattr(site, key) for key in ("accelerator", "stacks", "variables", "recipes")}
        changes["defaults"] = local.defaults.model_copy(update={"tensorflow": site.defaults.tensorflow})
    return local.model_copy(update=changes)


def _for_a_named_image(request: Request, site: Site) -> requirements.Needs | None:
    """The requirements, if they are to be built on top of --image or of the site's. Its job installs nothing."""
    if request.image and (containers.is_file(request.image) or re.match("(?!docker:)[a-z]+://", request.image)):
        message = f"a Dockerfile cannot start from {request.image}"
        raise InputError("image", message, "give an image in a Docker registry, or start this one with `hpcflow run`")
    if not (request.requirements and environments.choose(request, site, gpus=False).sealed):
        return None
    script = Path(request.workload)
    project = root.find(request.project, script.resolve().parent if script.is_file() else Path.cwd())
    python = site.stacks[site.defaults.tensorflow].python
    needs = requirements.read(request.requirements, project, python, has_stack=True)
    if needs.conda:
        message = f"{request.requirements} describes a whole environment, but the image already has an environment"
        raise InputError("environment", message, "give a requirements.txt or pyproject.toml")
    if needs.uses_mpi:  # An environment of ours has mpi4py, but Horovod's and Habana's images do not.
        all_lines = requirements.read(request.requirements, project, python, has_stack=False).lines
        needs.lines += [line for line in all_lines if re.match(r"(?i)mpi4py(?![\w.-])", line)]
    return needs


def _remarks(asked: Request, packages: Sequence[str]) -> Iterator[Finding]:
    for name in filter(lambda name: getattr(asked, name), _OF_A_HOST):
        yield note("container", f"the setting {name} is ignored, since an image has an environment of its own")
    if names := sorted(set(re.findall(r"\$\{(\w+)\}", " ".join(packages)))):
        message = f"the requirements use {', '.join(names)}, but an image build cannot see your variables"
        yield warning("requirements", message, "add a build secret to the Dockerfile's step for install.sh")


def _run(plan: Plan, site: Site, data: str | None) -> list[str]:
    own = site.containers.options if site.containers.runtime == "apptainer" else ()
    nvidia = ["--nv"] if plan.gpus_per_node and site.accelerator.cuda else []
    return ["apptainer", "run", *own, *nvidia, "--bind", f"{data or 'data'}:/data:ro,output:/output"]


def _run_script(first: Prepared, site: Site, devices: list[str], data: str | None) -> str:
    plan, probe = first.plans[0], quoting.words(shlex.split(site.accelerator.probe or "nvidia-smi -L"))
    folder = (first.code.record["inside"] if first.code else None) or "."
    # A workload would take an empty /data for none, and might train on something else.
    is_there = (
        '[[ -n $(ls -A -- "$data" 2> /dev/null) ]] || fail "there is no data in $data" "mount it, or set DATA_DIR"'
    )
    text = piece(
        "container/run.sh.j2",
        workload=quoting.word(plan.workload),
        devices=devices,
        default_device=f"$({probe} &> /dev/null && echo gpu || echo cpu)" if "gpu" in devices else "cpu",
        default_data=quoting.path(data) if data else "$([[ -d /data ]] && echo /data || echo data)",
        data_in_words="the folder that --data named" if data else "/data, or else ./data",
        checks=[is_there] if data else [],
        linking=[piece("container/link_data.sh.j2", folder=folder)] if plan.task.users_code else [],
    )
    return joined(text)


def _write(target: Path, texts: dict[str, str], each: dict[str, Prepared], carried: dict[str, Path]) -> None:
    first = next(iter(each.values()))
    with writer.new_folder(target) as path:
        source = path / "application" / "src"
        writer.copy_shared(RunFolder(source / "shared"), first.code, first.local_packages)
        writer.copy_packages(source / image_build.PACKAGES, carried)
        for device, prepared in each.items():
            (source / device).mkdir()
            writer.write_plan(RunFolder(source / device), prepared.plans[0], _job_scripts(prepared.plans[0]))
        for name, text in texts.items():
            (path / name).parent.mkdir(exist_ok=True)
            (path / name).write_text(text, encoding="utf-8")
        (source / "run.sh").chmod(0o755)
        _open_to_any_user(source)
        # Docker would make them as root.
        (path / "data").mkdir()
        (path / "output").mkdir()


def _job_scripts(plan: Plan) -> dict[str, str]:
    """Outside its container, a run's link to /data leads nowhere, or to other data."""
    texts = scripts(plan, places.scheduler_named(plan.scheduler))
    if plan.mounts or plan.task.users_code:
        first_line, rest = texts["setup.sh"].split("\n", 1)
        texts["setup.sh"] = "\n".join([first_line, piece("container/needs_its_data.sh"), rest])
    return texts


def _open_to_any_user(source: Path) -> None:
    """In an image, the files are root's and another user reads them. Here, the folder above keeps them private."""
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in (source, *source.rglob("*"))}
    if not all(mode & stat.S_IROTH for mode in modes.values()):
        source.parent.chmod(0o750 if all(mode & stat.S_IRGRP for mode in modes.values()) else 0o700)
    for path, mode in modes.items():
        path.chmod(mode | (0o555 if mode & stat.S_IXUSR else 0o444))
