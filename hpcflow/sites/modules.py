"""The modules of this machine, from Lmod or Environment Modules."""

import difflib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hpcflow.findings import Finding, HpcflowError, error
from hpcflow.sites.schema import MODULE_PATTERN, resolves_to

_SECONDS = 600  # Without a cache, Lmod reads every modulefile.
Chain = tuple[str, ...]


@dataclass(frozen=True)
class Catalogue:
    system: Literal["lmod", "environment-modules", "none"] = "none"
    program: str = ""
    init: str | None = None
    #: Each module, with the ways to make it loadable. In a hierarchy, those are what must be loaded before it.
    modules: dict[str, list[Chain]] = field(default_factory=dict)

    def offers(self, name: str) -> bool:
        return any(resolves_to(name, module) for module in self.modules)

    def loading(self, names: Chain) -> list[str]:
        """Words to put before a command, for it to run with these modules."""
        script = f'eval "$({shlex.join([self.program, "bash", "load", *names])})" && exec "$@"'
        return ["bash", "-c", script, "bash"]


def catalogue() -> Catalogue:
    if lmod := os.environ.get("LMOD_CMD"):
        return Catalogue("lmod", lmod, _existing(Path(lmod).parents[1] / "init/bash"), _spidered(lmod))
    if program := os.environ.get("MODULES_CMD") or shutil.which("modulecmd"):
        init = _existing(Path(os.environ.get("MODULESHOME", "/usr/share/modules"), "init/bash"))
        return Catalogue("environment-modules", program, init, _available(program))
    return Catalogue()


def _existing(path: Path) -> str | None:
    return str(path) if path.is_file() and re.fullmatch(r"[\w./+@-]+", str(path), re.ASCII) else None


def _spidered(lmod: str) -> dict[str, list[Chain]]:
    command = [str(Path(lmod).with_name("spider")), "-o", "jsonSoftwarePage", os.environ.get("MODULEPATH", "")]
    said = _run(command)
    try:
        packages = json.loads(said.stdout or "[]") or []
    except ValueError:
        raise _unlisted(said.stderr) from None
    found: dict[str, list[Chain]] = {}
    for version in (version for package in packages for version in package["versions"]):
        if _usable(version["full"]):
            found.setdefault(version["full"], []).extend(map(tuple, version.get("parent") or [()]))
    return found


def _available(program: str) -> dict[str, list[Chain]]:
    said = _run([program, "bash", "-t", "avail"])
    if said.returncode:
        raise _unlisted(said.stderr)
    # A line is a folder's heading, or a name with marks such as (default) and <L>.
    names = (re.split(r"[(<\s]", line)[0] for line in said.stderr.splitlines())
    return {name: [()] for name in names if _usable(name)}


def _usable(name: str) -> bool:
    return bool(re.fullmatch(MODULE_PATTERN, name, re.ASCII))


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as failure:
        raise _unlisted(str(failure)) from None


def _unlisted(said: str) -> HpcflowError:
    return HpcflowError("modules", f"the modules could not be listed: {said.strip()[-300:]}", "see: module avail")


def missing_modules(names: Iterable[str], catalogue: Catalogue) -> Iterator[Finding]:
    for name in (name for name in names if not catalogue.offers(name)):
        family = name.partition("/")[0]
        kin = [other for other in catalogue.modules if other.partition("/")[0].lower() == family.lower()]
        nearest = difflib.get_close_matches(name, kin or catalogue.modules, n=3, cutoff=0 if kin else 0.7)
        fix = f"the nearest there: {', '.join(nearest)}" if nearest else f"see: module avail {family}"
        yield error("modules", f"the module {name} is not on the cluster", fix)
