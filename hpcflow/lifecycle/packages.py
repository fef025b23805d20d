"""What --requirements adds to a Request."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcflow.environments.environment import Observed
from hpcflow.findings import Finding, shell_path, warning
from hpcflow.planning import pins
from hpcflow.planning.plan import Plan
from hpcflow.planning.request import Pin, Request
from hpcflow.planning.stacks import TENSORFLOW_PACKAGES
from hpcflow.projects import root
from hpcflow.projects.snapshot import Snapshot
from hpcflow.sites.schema import Site


@dataclass(frozen=True)
class Packages:
    fields: dict[str, Any] = field(default_factory=dict)  # of the Request
    local: dict[str, Path] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def python_of_the_pins(request: Request, site: Site, plan: Plan) -> str | None:
    """Only where the requirements have chosen the TensorFlow too, and only if it is not the plan's already."""
    if request.tensorflow or not (request.tensorflow_pin and plan.environment.installs):
        return None
    from hpcflow.projects import wheels

    pythons = pins.pythons_for(site, plan.recipe.tensorflow, plan.recipe.python)
    best = wheels.best_python(request.packages, pythons)
    return str(best) if best and best != pythons[0] else None


def read(request: Request, site: Site, code: Snapshot | None, seen: Observed | None) -> Packages:
    if not request.requirements:
        return Packages(findings=list(_on_unused_files(request, code)))
    from hpcflow.projects import requirements  # Only they pay for its parsers.

    has_stack = not seen or any(name in seen["packages"] for name in TENSORFLOW_PACKAGES)
    python = seen["python"] if seen else site.stacks[site.defaults.tensorflow].python
    needs = requirements.read(
        request.requirements, code.root if code else root.find(request.project, Path.cwd()), python, has_stack
    )
    fields = {
        "packages": tuple(needs.lines),
        "constraints": tuple(needs.constraints),
        "requires_mpi": needs.uses_mpi,
        "tensorflow_pin": Pin(str(needs.tensorflow), needs.tensorflow_at) if needs.tensorflow else None,
    }
    if needs.conda:
        exact = [one.version.removesuffix(".*") for one in needs.tensorflow if one.operator == "=="]
        versions = needs.conda.versions | ({"tensorflow": exact[0]} if exact else {})
        known = {
            name: version or "" for name, version in versions.items() if version or name not in TENSORFLOW_PACKAGES
        }
        fields |= {"conda_file": needs.conda, "installed": known | ({"horovod": ""} if needs.uses_mpi else {})}
    return Packages(fields, needs.carried, needs.findings)


def _on_unused_files(request: Request, code: Snapshot | None) -> Iterator[Finding]:
    """Nothing is installed unasked, and a job that lacks a package would say so only after its wait."""
    if not code or request.venv or request.conda or request.image or not code.script.further_imports:
        return
    names = ("requirements.txt", "environment.yml", "environment.yaml", "pyproject.toml", "setup.py")
    path = next((code.root / name for name in names if name in code.files), None)
    fix = f"add --requirements {shell_path(path)}" if path else "list them in a file, and give it to --requirements"
    message = f"the code imports {', '.join(code.script.further_imports[:5])}, which the job's environment may not have"
    yield warning("requirements", message, fix)
