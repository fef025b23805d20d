"""`shell`: a folder that holds only an environment's scripts, for as long as somebody works in it."""

import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hpcflow import places
from hpcflow.bash import quoting
from hpcflow.bash.templates import joined, piece
from hpcflow.findings import InputError
from hpcflow.lifecycle import submit
from hpcflow.lifecycle.create import write_plan
from hpcflow.lifecycle.prepare import prepare_environment, site_here, tell
from hpcflow.options import RESOURCES, Options
from hpcflow.planning.plan import Plan
from hpcflow.planning.resolve import request_of, resolve
from hpcflow.planning.setup_script import activation
from hpcflow.projects import metadata, root
from hpcflow.runs import writer
from hpcflow.runs.folder import DEFAULT_PARENT, SHELL_PREFIX, RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.runs.mirror import mirror_of
from hpcflow.text_files import validate
from hpcflow.worker.format import folders, manifest


def for_options(options: dict[str, Any], command: list[str]) -> int:
    prepared = prepare_environment(options, starts_here=True)
    tell(prepared.findings)
    request, paths = prepared.request, []
    if not request.ssh:
        top = root.find(request.project, Path.cwd())
        paths = [quoting.word(str(top / folder)) for folder in [*metadata.read(top).package_folders, ""]]
    return _open(prepared.plans[0], prepared.local_packages, request.ssh, None, paths, command)


def for_run(found: Found, resources: dict[str, Any], command: list[str]) -> int:
    run, named_host = found.runs()[0], resources.pop("ssh", None)
    changes = validate(Options, resources, "options").model_dump(exclude_unset=True, exclude_none=True)
    if other := sorted(set(changes) - set(RESOURCES)):
        message = (
            f"the shell uses the environment of {found.shell_path}, so you cannot give --{other[0].replace('_', '-')}"
        )
        raise InputError("usage", message, "leave out either that option or the run")
    site = site_here(run.plan.options.get("cluster"))
    request = request_of(run.plan, changes).model_copy(
        update={"nodes": 1, "time": changes.get("time"), "settings": None}
    )
    sized = resolve(request, site, places.scheduler_named(site.scheduler))
    size = {
        name: getattr(sized, name) for name in ("directives", "nodes", "workers_per_node", "gpus_per_node", "variables")
    }
    plan = run.plan.model_copy(update=size | {"settings": None})
    if sized.gpus_per_node and not run.plan.gpus_per_node:  # The run's own TensorFlow could not use them.
        plan = sized.model_copy(update={"packages": run.plan.packages, "frozen": run.plan.frozen})
    carried = (path for path in (run.top / manifest.LOCAL_PACKAGES).rglob("*") if path.is_file())
    local = {str(path.relative_to(run.top)): path for path in carried}
    mirror, inside = mirror_of(run), [*manifest.read(run.path).get("package_folders", []), ""] if plan.script else []
    if mirror and mirror["host"]:
        there = str(mirror["folder"])
        top, ssh = (
            quoting.path(there if there.startswith("/") else f"~/{there}"),
            f"{mirror['host']}:{os.path.dirname(there)}",
        )
        working = top
    elif named_host:  # It has not been sent there, so neither has its code.
        return _open(plan, local, named_host, None, [], command)
    else:
        top, ssh = quoting.word(str(run.top)), None
        working = quoting.word(str(folders.recorded(run.path) or Path.cwd()))
    paths = [f"{top}/{quoting.word(f'{manifest.CODE}/{folder}')}" for folder in inside]
    logging.getLogger("hpcflow").info("This is the environment of %s.", found.shell_path)
    return _open(plan, local, ssh, working, paths, command)


def _open(
    plan: Plan, local: dict[str, Path], ssh: str | None, working: str | None, paths: list[str], command: list[str]
) -> int:
    """`working` and `paths` are words of bash."""
    places.scheduler_named(plan.scheduler).check_interactive(plan, bool(ssh))
    made = not DEFAULT_PARENT.exists()
    DEFAULT_PARENT.mkdir(exist_ok=True)
    folder = RunFolder(Path(tempfile.mkdtemp(prefix=SHELL_PREFIX, dir=DEFAULT_PARENT.absolute())))
    try:
        writer.copy_shared(folder, None, local)
        write_plan(folder, plan)
        entering = activation(plan, "$runtime/hpcflow/worker/project/startup", paths)
        starting = f"exec {quoting.words(command)}" if command else piece("interactive.sh")
        lines = ['runtime=$(realpath "$(dirname "$0")")/runtime', *([f"cd {working} || exit"] if working else [])]
        # In the place of job.txt, so that it travels as that does.
        folder.job_script.write_text(
            joined(["#!/bin/bash", *lines], f"{{\n{entering}}} || exit", starting), encoding="utf-8"
        )
        if ssh:
            submit.route(folder, ssh)
        return places.scheduler_of(folder).interact(folder, on_a_terminal=os.isatty(0) and os.isatty(1))
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)
        if made and not os.listdir(folder.path.parent):
            folder.path.parent.rmdir()
