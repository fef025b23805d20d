"""Reads a requirements.txt into lines that can be stored in a run folder and installed anywhere."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from hpcflow.compat.recipes import UNKNOWN
from hpcflow.findings import Finding, InputError, note, warning
from hpcflow.text_files import read_text

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_THE_STACKS = re.compile(r"tensorflow(-cpu|-gpu)?|horovod|mpi4py|hpcflow")


def read_requirements(path: Path) -> "tuple[list[Requirement], list[Requirement]]":
    """What to install, and apart from that the lines for TensorFlow, Horovod, mpi4py and hpcflow, which a job has."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    requirements = []
    for number, line in enumerate(re.sub(r"\\\r?\n", " ", read_text(path)).splitlines(), 1):
        text = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if not text:
            continue
        if re.search(r"://(?!git@)[^/\s]+@", text):
            fix = "keep it in ~/.netrc or PIP_EXTRA_INDEX_URL instead"
            raise InputError(
                "requirements", f"{path}, line {number}: a password or token would be stored in the run", fix
            )
        try:
            requirements.append(Requirement(text))
        except InvalidRequirement:
            fix = (
                "give one package on each line; set an index with PIP_EXTRA_INDEX_URL; keep your own code by the script"
            )
            raise InputError(
                "requirements", f"{path}, line {number}: {text[:60]!r} is not a requirement", fix
            ) from None
    provided = [found for found in requirements if _THE_STACKS.fullmatch(canonicalize_name(found.name))]
    return [found for found in requirements if found not in provided], provided


def mismatches(provided: "list[Requirement]", tensorflow: str) -> list[Finding]:
    ours = [
        note("requirements", "the line for hpcflow is ignored: the job has its own, and the one on PyPI is another's")
        for found in provided
        if found.name.lower() == "hpcflow"
    ]
    return ours + [
        warning(
            "requirements",
            f"the requirements ask for {found}, but the job has TensorFlow {tensorflow}",
            "choose the version with --tensorflow",
        )
        for found in provided
        if found.name.lower().startswith("tensorflow")
        and tensorflow != UNKNOWN
        and not found.specifier.contains(tensorflow)
    ]
