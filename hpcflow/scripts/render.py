"""Fills the templates in jobscripts/ from a Plan."""

import contextlib
import functools
import pickle
from collections.abc import Sequence
from pathlib import Path

import jinja2
import platformdirs
from jinja2.bccache import Bucket

from hpcflow.bash import quoting
from hpcflow.compat.recipes import uv_install
from hpcflow.planning.plan import Plan
from hpcflow.shipped import JOBSCRIPTS


def job_script(plan: Plan) -> str:
    return _render("job.txt.j2", plan=plan, directives=_lines(plan.directives))


def prologue(plan: Plan) -> str:
    """All that job.txt does between its directives and its launcher."""
    return _render("prologue.sh.j2", plan=plan)


def command_lines(plan: Plan) -> str:
    """Write the attempt's command.sh, which the launcher starts."""
    return _render("command.sh.j2", plan=plan)


def setup_script(plan: Plan) -> str:
    staging = plan.task.staging(plan.arguments)
    return _render("setup.sh.j2", plan=plan, recipe=plan.recipe, staging=staging)


def environment_script(plan: Plan) -> str:
    """The part of setup.sh that needs no run folder."""
    return _render("environment.sh.j2", plan=plan, recipe=plan.recipe)


def location_script(plan: Plan) -> str:
    """Lines that set $HPCFLOW_CACHE_DIR and $environment."""
    return _render("locate.sh.j2", plan=plan)


def activation(plan: Plan) -> str:
    """Lines that give a shell the job's modules, variables and Python."""
    return _render("activate.sh.j2", plan=plan)


def service_script(directives: dict[str, str], command: list[str]) -> str:
    return _render("service.txt.j2", directives=_lines(directives), command=command)


def cloud_start(plan: Plan) -> str:
    return _render("start.sh.j2", plan=plan)


def container_file(name: str, plan: Plan, values: dict[str, object]) -> str:
    return _render(f"container/{name}.j2", plan=plan, **values)


def remote_submission(**values: object) -> str:
    return _render("remote_submit.sh.j2", **values)


def remote_fetch(folder: str, since: int, patterns: Sequence[str]) -> str:
    names = [f"-name {quoting.word(pattern)}" for pattern in patterns]
    return _render("remote_fetch.sh.j2", folder=folder, since=since, names=names)


def _lines(directives: dict[str, str]) -> list[str]:
    return [quoting.directive(name, value) for name, value in directives.items()]


def sweep_script(plan: Plan, points: int, parallel: int, scales: bool) -> str:
    """The job array. `plan` is any point's, as all ask for the same, unless the sweep `scales`."""
    if scales and plan.scheduler == "slurm":
        return _render("sizes.txt.j2")
    array = {"array": f"0-{points - 1}%{parallel}", "output": "slurm-%A.out"} if plan.directives else {}
    directives = _lines(plan.directives | array)
    return _render("sweep.txt.j2", plan=plan, directives=directives, points=points, parallel=parallel)


def _render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


class _Compiled(jinja2.FileSystemBytecodeCache):
    """Compiling the templates takes a seventh of `render`'s time. A home that is full or read-only costs only that."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.PickleError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(JOBSCRIPTS),
        bytecode_cache=_Compiled(str(platformdirs.user_cache_path("hpcflow") / f"jinja-{jinja2.__version__}")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(word=quoting.word, words=quoting.words, path=quoting.path)
    templates.globals.update(uv_install=uv_install)
    return templates
