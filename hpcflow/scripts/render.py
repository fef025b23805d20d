"""Fills the templates in jobscripts/ from a Plan."""

from collections.abc import Sequence

from hpcflow.bash import quoting
from hpcflow.bash.templates import piece
from hpcflow.planning.plan import Plan


def job_script(plan: Plan) -> str:
    return _render("job.txt.j2", plan=plan, directives=_lines(plan.directives))


def prologue(plan: Plan) -> str:
    """All that job.txt does between its directives and its launcher."""
    return _render("prologue.sh.j2", plan=plan)


def command_lines(plan: Plan) -> str:
    """Write the attempt's command.sh, which the launcher starts."""
    return _render("command.sh.j2", plan=plan)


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
    return piece(template, **values) + "\n"
