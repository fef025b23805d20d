"""Plan -> job.txt, which people read and edit, and bookkeeping.sh, which they need not."""

from hpcflow.bash.templates import joined, piece
from hpcflow.compat.recipes import UNKNOWN
from hpcflow.planning import launchers
from hpcflow.planning import setup_script as setup
from hpcflow.planning.plan import Plan
from hpcflow.planning.planner import Planner, Shell


def scripts(plan: Plan, scheduler: Planner) -> dict[str, str]:
    """All those of a run folder, by name."""
    shell = scheduler.shell(plan)
    return {
        "bookkeeping.sh": _bookkeeping(plan, shell),
        "job.txt": _job(plan, shell),
        "setup.sh": joined(setup.setup_script(plan).rstrip("\n"), *shell.after_setup),
    }


def prologue(plan: Plan, shell: Shell) -> list[list[str]]:
    """The paragraphs of job.txt between its directives and its launch line."""
    variables = {name: value for name, value in plan.variables.items() if name not in launchers.SIZE_VARIABLES}
    step = "ready # Finds what has changed since" if plan.settings is None else "stock # Fills work/ as"
    arranging = f"python -m hpcflow.worker.workdir {step} the project was submitted."
    return [
        [
            "set -eo pipefail",
            *shell.opening,
            *setup.exports(variables),
            "# shellcheck source=/dev/null",
            "source ./bookkeeping.sh # Records how the job ends. It defines fail, prepare and wait_for.",
        ],
        [
            *setup.module_load(plan),
            "prepare # Runs setup.sh, which does nothing if all is there.",
            *setup.location(plan),
            *setup.entering(plan),
            *shell.entered,
            *([arranging] if plan.task.users_code else []),
        ],
    ]


def launch_line(plan: Plan) -> str:
    launcher = launchers.Launcher(plan.variables["HPCFLOW_LAUNCHER"], plan.launcher)
    return launchers.line(launcher, plan.command, plan.arguments)


def _job(plan: Plan, shell: Shell) -> str:
    known = plan.recipe.tensorflow != UNKNOWN
    tensorflow = f"TensorFlow {plan.recipe.tensorflow}" if known else f"the TensorFlow of {plan.environment.called}"
    what = f"{plan.workload} on {plan.site_title}, with {tensorflow}. Written by hpcflow. You can edit it."
    opening, environment = prologue(plan, shell)
    return joined(
        ["#!/bin/bash", *shell.directives],
        [*(f"# {comment}" for comment in (what, *shell.advice)), *opening],
        environment,
        [f"{launch_line(plan)} &", "wait_for $! # Unlike wait, this passes on the signals that come meanwhile."],
    )


def _bookkeeping(plan: Plan, shell: Shell) -> str:
    remembering, restoring = _against_modules(plan)
    preparing = [*restoring, *setup.cache_location(plan), "bash setup.sh", *setup.passed_variables(plan)]
    text = piece(
        "bookkeeping.sh.j2",
        strict=piece("strict.sh"),
        start=shell.start,
        ending=shell.ending,
        on_term=shell.on_term,
        waiting=shell.waiting,
        preparing=[*preparing, *plan.environment.preparation(), *shell.before_launch],
        last=[*shell.started, *remembering, *setup.before_modules(plan)],
    )
    return f"{text}\n"


def _against_modules(plan: Plan) -> tuple[list[str], list[str]]:
    """Lines for before and after them, since a module may set a variable that the site file is there to correct."""
    names = [name for name in plan.variables if not (name.startswith("HPCFLOW_") or name.endswith("PATH"))]
    if not (names and plan.modules):
        return [], []
    values = " ".join(f'${{{name}+"{name}=${name}"}}' for name in names)
    return [f"as_given=({values})"], ['for pair in "${as_given[@]}"; do export "${pair?}"; done']
