"""The answer of check-cuda, and that answer for versions that were typed."""

from dataclasses import dataclass, field, replace
from typing import Any

from hpcflow.compat import solver, tables
from hpcflow.compat.combination import Combination
from hpcflow.compat.rules import doubt, judge, verdict
from hpcflow.findings import Finding, error, note


@dataclass(frozen=True)
class CudaReport:
    """Whether TensorFlow will use the GPU, and why."""

    findings: list[Finding]
    #: `suggestion`, `releases`, `matrix`, `machine` or `workers`, as docs/reference/check-cuda.md describes them.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def works(self) -> bool | None:
        """None means that hpcflow cannot tell."""
        return verdict(self.findings)


def with_fix(findings: list[Finding], fix: str) -> list[Finding]:
    return [replace(found, fix=fix) if found.severity == "error" and not found.fix else found for found in findings]


def check_versions(given: Combination) -> CudaReport:
    findings, details = (judge(given), {}) if given.tensorflow else _which_releases(given)
    if verdict(findings) is False:
        repaired = solver.repair(given)
        fix = solver.in_words(given, repaired)
        # A rule's own fix answers only that rule, and the solver's answers all.
        also = [repaired and found.severity == "error" and found.fix for found in findings]
        findings = [
            replace(f, fix=f"{own}\n       or {fix}") if own else f for f, own in zip(findings, also, strict=True)
        ]
        findings = with_fix(findings, fix)
        details["suggestion"] = repaired and solver.as_flags(given, repaired)
    return CudaReport(findings, details)


def _which_releases(given: Combination) -> tuple[list[Finding], dict[str, Any]]:
    findings, fit, every = judge(given), solver.releases_that_fit(given), list(tables.builds())
    part = next(
        (part for part in ("gpu", "driver", "cuda", "cudnn", "python", "horovod") if getattr(given, part)), "horovod"
    )
    if fit[True]:
        findings.append(note(part, f"TensorFlow {tables.span(fit[True], every)} can work with this"))
    elif verdict(findings) is True and fit[None]:
        findings.append(
            doubt(part, f"no release is known to work with this, but {tables.span(fit[None], every)} may work")
        )
    elif verdict(findings) is True and given.python and given.python.minor > max(tables.builds()[every[-1]].pythons):
        findings.append(doubt("python", f"Python {given.python} is newer than hpcflow's tables"))
    elif verdict(findings) is True:
        repaired = solver.repair(given)
        nearest = judge(replace(given, tensorflow=repaired.tensorflow if repaired else every[-1]))
        part = next((found.part for found in nearest if found.severity == "error"), part)
        findings.append(
            error(part, f"no TensorFlow from {every[0]} to {every[-1]} works with this", code="nothing-fits")
        )
    return findings, {
        "releases": [_release_row(given, build) for build in map(tables.builds().get, fit[True]) if build]
    }


def _release_row(given: Combination, build: tables.Build) -> dict[str, str]:
    cautions = {found.part for found in judge(replace(given, tensorflow=build.release)) if found.severity == "warning"}
    return {
        "tensorflow": str(build.release),
        "python": tables.span(build.pythons),
        "cuda": tables.span_of_toolkits(build),
        "cudnn": str(build.cudnn),
        "warnings": ", ".join(sorted(cautions)),
    }
