"""The modules of this machine, from Lmod or Environment Modules."""

import difflib
import json
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hpcflow.findings import Finding, HpcflowError, error
from hpcflow.sites.schema import MODULE_PATTERN, resolves_to
from hpcflow.slurm.commands import Caller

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


def catalogue(through: Caller | None = None) -> Catalogue:
    """`through` asks another machine than this one."""
    run = through or _run
    asking = 'printf "%s\\n" "$LMOD_CMD" "${MODULES_CMD:-$(command -v modulecmd)}" "$MODULESHOME" "$MODULEPATH"'
    lmod, program, home, path = [*run(["sh", "-c", asking]).stdout.split("\n"), "", "", ""][:4]

    def existing(init: Path) -> str | None:
        usable = re.fullmatch(r"[\w./+@-]+", str(init), re.ASCII) and not run(["test", "-f", str(init)]).returncode
        return str(init) if usable else None

    if lmod:
        return Catalogue("lmod", lmod, existing(Path(lmod).parents[1] / "init/bash"), _spidered(run, lmod, path))
    if program:
        init = existing(Path(home or "/usr/share/modules", "init/bash"))
        return Catalogue("environment-modules", program, init, _available(run, program))
    return Catalogue()


def _spidered(run: Caller, lmod: str, path: str) -> dict[str, list[Chain]]:
    command = [str(Path(lmod).with_name("spider")), "-o", "jsonSoftwarePage", path]
    said = run(command)
    try:
        packages = json.loads(said.stdout or "[]") or []
    except ValueError:
        raise _unlisted(said.stderr) from None
    found: dict[str, list[Chain]] = {}
    for version in (version for package in packages for version in package["versions"]):
        if _usable(version["full"]):
            found.setdefault(version["full"], []).extend(map(tuple, version.get("parent") or [()]))
    return found


def _available(run: Caller, program: str) -> dict[str, list[Chain]]:
    said = run([program, "bash", "-t", "avail"])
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
        fix = f"similar modules on the cluster: {', '.join(nearest)}" if nearest else f"see: module avail {family}"
        yield error("modules", f"the module {name} is not on the cluster", fix)
