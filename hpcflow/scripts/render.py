"""Fills the templates in jobscripts/ from a Plan."""

import functools

import jinja2

from hpcflow.planning.plan import Plan
from hpcflow.planning.workloads import staging_arguments
from hpcflow.scripts import quoting
from hpcflow.shipped import JOBSCRIPTS


def job_script(plan: Plan) -> str:
    directives = [quoting.directive(name, value) for name, value in plan.directives.items()]
    return _render("job.txt.j2", plan=plan, directives=directives)


def prologue(plan: Plan) -> str:
    """All that job.txt does between its directives and its launcher."""
    return _render("prologue.sh.j2", plan=plan)


def setup_script(plan: Plan) -> str:
    staging = staging_arguments(plan.workload, plan.arguments)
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


def sweep_script(plan: Plan, points: int, parallel: int) -> str:
    """The job array. `plan` is any point's, as all ask for the same."""
    array = {"array": f"0-{points - 1}%{parallel}", "output": "slurm-%A.out"} if plan.directives else {}
    directives = [quoting.directive(name, value) for name, value in (plan.directives | array).items()]
    return _render("sweep.txt.j2", plan=plan, directives=directives, points=points, parallel=parallel)


def _render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(JOBSCRIPTS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(word=quoting.word, words=quoting.words, path=quoting.path)
    return templates
