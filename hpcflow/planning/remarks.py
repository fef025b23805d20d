"""What a Plan says of itself: the reason for each choice, and what the user should know."""

from collections.abc import Iterator

from hpcflow import secrets
from hpcflow.findings import Finding, note, warning
from hpcflow.planning.planner import Planner
from hpcflow.planning.request import Request
from hpcflow.planning.resources import Shape
from hpcflow.sites.schema import Site


def reason(given: object, otherwise: str) -> str:
    return otherwise if given is None else "asked for"


def reasons(request: Request, shape: Shape) -> dict[str, str]:
    return {
        "nodes": reason(request.nodes, "one by default"),
        "gpus_per_node": reason(
            request.gpus_per_node,
            "the nodes have none" if not shape.gpus_per_node else "one for each worker, up to all that a node has",
        ),
        "workers_per_node": reason(request.workers_per_node, "one for each GPU, and at least one"),
        "cuda": reason(request.cuda, "as the site's table says, or else as this TensorFlow needs"),
    }


def remarks(request: Request, site: Site, account: str | None, scheduler: Planner) -> Iterator[Finding]:
    if site.note:
        yield note("site", site.note)
    if site.account.required and not account:
        fix = f"add --account {site.account.example} with your own project's name, or set HPCFLOW_ACCOUNT"
        yield warning("account", f"no account was given, and {site.title} may refuse a job without one", fix)
    for argument in secrets.among_arguments(request.arguments):
        message = f"the argument {argument} looks like a secret, and is stored in job.txt and plan.json as it is"
        yield warning("script", message, "export it as a variable, add --env NAME, and read it from os.environ")
    if request.mem and request.mem.isdecimal() and 0 < int(request.mem) < 1024 and "mem" not in scheduler.ignores:
        message = f"Slurm reads --mem {request.mem} as {request.mem} megabytes"
        yield warning("limits", message, f"for gigabytes, use --mem {request.mem}G")
    if request.distribute and not request.script:
        yield note("script", f"--distribute is ignored, since {request.task.name} is distributed already")
    if unused := [f"--{name.replace('_', '-')}" for name in scheduler.ignores if getattr(request, name)]:
        yield note("site", f"{scheduler.subject(site.title)} ignores {', '.join(unused)}")
