"""The rungs that need only the login node: modules, storage and the build."""

import logging
import re
import shlex
from collections.abc import Iterator
from typing import Any

from hpcflow.bash.templates import joined, piece
from hpcflow.checkup.candidate import Candidate, Change
from hpcflow.checkup.login import Login
from hpcflow.checkup.search import Failure
from hpcflow.compat.numbers import Number
from hpcflow.compat.on_site import version_of
from hpcflow.discovery.software import family_of
from hpcflow.planning import setup_script
from hpcflow.sites.modules import Catalogue
from hpcflow.sites.schema import PLUGIN_OF_FAMILY

_MOST_VERSIONS = 4
_PLACES = ("$SCRATCH", "$PSCRATCH", "$PROJECT", "$WORK")


def load_modules(login: Login, candidate: Candidate) -> Failure | None:
    """Its `sign` is the module at fault."""
    plan = candidate.plan
    script = joined(
        piece("strict.sh"), setup_script.before_modules(plan), piece("doctor/modules.sh.j2", modules=plan.modules)
    )
    result = login.script(script)
    seen = dict(re.findall(r"(?m)^hpcflow-(\w+)=(.*)$", result.stdout))
    command = f"module load {shlex.join(plan.modules)}"
    if "python" not in seen:
        name = seen.get("failed")
        message = f"the module {name} does not load" if name else "there is no module command"
        return Failure(message, None, command, result.stderr, name or "init", len(re.findall("loaded=", result.stdout)))
    stack, python, height = candidate.stack, seen["python"], len(plan.modules) + 1
    if seen["given"]:  # Nothing is built on them.
        return None
    if stack.python_module in plan.modules and Number(python or "0.0") != Number(stack.python).minor:
        message = (
            f"{stack.python_module} gives {f'Python {python}' if python else 'no python'} instead of {stack.python}"
        )
        return Failure(
            message, None, f"{command}; python --version", f"Python {python}", str(stack.python_module), height
        )
    if plan.recipe.mpi4py_from_source and not (seen["mpicc"] or plan.recipe.inherits_packages):
        return Failure(
            "the modules do not provide mpicc", None, f"{command}; which mpicc", sign="mpi", height=height + 1
        )
    return None


def module_alternatives(catalogue: Catalogue, candidate: Candidate, failure: Failure) -> Iterator[Change]:
    site, stack, name = candidate.site, candidate.stack, failure.sign
    if name == "init":
        if catalogue.init:
            yield Change(name, f"`module` is defined by {catalogue.init}", {"modules": {"init": catalogue.init}})
    elif name == "plan":
        yield from other_stacks(candidate)
    elif name == stack.python_module:
        if given := re.fullmatch(r"Python (\d\.\d+)", failure.said):
            yield Change("python", f"{name} is {given[0]}", candidate.in_stack(python=given[1]))
        yield from other_pythons(catalogue, candidate)
        yield from other_stacks(candidate)
    elif name == "mpi" or family_of(name):
        yield from other_mpis(catalogue, candidate)
        yield from other_engine(candidate)
    else:
        yield from other_versions(catalogue, candidate, name)
        if name in site.mpi.modules:  # In a hierarchy, another compiler comes with another MPI.
            yield from other_mpis(catalogue, candidate)
        if name in stack.cuda_modules:
            yield from cuda_from_wheels(candidate)
        else:
            yield Change(name, f"{name} is not loaded", _replacing(candidate, name, []))


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name.partition("/")[2])[:3]))


def _nearest_first(name: str, others: list[str]) -> list[str]:
    """Of those that agree with it for as long, the newest."""

    def agreement(other: str) -> tuple[int, tuple[int, ...]]:
        return sum(_numbers(name)[:count] == _numbers(other)[:count] for count in (1, 2, 3)), _numbers(other)

    return sorted((other for other in others if other != name), key=agreement, reverse=True)[:_MOST_VERSIONS]


def _kin(catalogue: Catalogue, name: str) -> list[str]:
    family = name.partition("/")[0].lower()
    return _nearest_first(name, [other for other in catalogue.modules if other.partition("/")[0].lower() == family])


def _replacing(candidate: Candidate, old: str, new: list[str]) -> dict[str, Any]:
    def swapped(names: tuple[str, ...]) -> list[str]:
        return [one for name in names for one in (new if name == old else [name])]

    site, stack = candidate.site, candidate.stack
    if old in site.modules.first:
        return {"modules": {"first": swapped(site.modules.first)}}
    if old in site.mpi.modules:
        return {"mpi": {"modules": swapped(site.mpi.modules)}}
    if old not in stack.cuda_modules:
        return candidate.in_stack(modules=swapped(stack.modules))
    versions = {kind: str(found) for kind in ("cuda", "cudnn") for name in new if (found := version_of(name, kind))}
    return candidate.in_stack(cuda_modules=swapped(stack.cuda_modules), **versions)


def other_versions(catalogue: Catalogue, candidate: Candidate, name: str) -> Iterator[Change]:
    if (ways := catalogue.modules.get(name)) and all(ways):
        yield Change(name, f"{name} needs {' '.join(ways[-1])} first", _replacing(candidate, name, [*ways[-1], name]))
    for other in _kin(catalogue, name):
        yield Change(name, f"{other} replaces {name}", _replacing(candidate, name, [other]))


def other_pythons(catalogue: Catalogue, candidate: Candidate) -> Iterator[Change]:
    stack, old = candidate.stack, candidate.stack.python_module
    if not old:
        return
    pythons = [name for name in catalogue.modules if version_of(name, "python")] if stack.build != "site" else []
    for name in dict.fromkeys([*_nearest_first(f"python/{stack.python}", pythons), *_kin(catalogue, old)]):
        python = str(found.minor) if (found := version_of(name, "python")) else stack.python
        values = {"python_module": name} | ({"python": python} if python != stack.python else {})
        if name != old:
            yield Change("python", f"{name} replaces {old}", candidate.in_stack(**values))
    if stack.build == "wheel":
        yield Change("python", f"uv installs Python instead of loading {old}", candidate.in_stack(python_module=None))


def other_mpis(catalogue: Catalogue, candidate: Candidate) -> Iterator[Change]:
    mpi = candidate.site.mpi
    old = next((name for name in mpi.modules if family_of(name)), "")
    beside = [name for name in mpi.modules if name != old]
    everything = sorted(
        filter(family_of, catalogue.modules), key=lambda name: (family_of(name) == mpi.family, _numbers(name))
    )
    for name in list(dict.fromkeys([*_kin(catalogue, old), *reversed(everything)]))[: _MOST_VERSIONS + 1]:
        ways, family = catalogue.modules[name], family_of(name) or mpi.family
        first = [] if any(set(way) <= {*beside, *candidate.site.modules.first} for way in ways) else list(ways[-1])
        values: dict[str, Any] = {"modules": [*(first or beside), name]}
        values |= {"from_wheel": False} if mpi.from_wheel else {}
        values |= {"family": family, "pmi": PLUGIN_OF_FAMILY[family], "options": []} if family != mpi.family else {}
        if values["modules"] != list(mpi.modules):
            yield Change("mpi", f"the MPI is {' '.join([*first, name])}", {"mpi": values})


def other_engine(candidate: Candidate) -> Iterator[Change]:
    engine = "tf" if candidate.plan.engine == "horovod" else "horovod"
    unmended = "a script that uses Horovod" if engine == "tf" else "a script that uses a tf.distribute strategy"
    yield Change("engine", f"the engine is {engine}, so {unmended} may still fail", {"defaults": {"engine": engine}})


def other_stacks(candidate: Candidate) -> Iterator[Change]:
    for release in sorted(candidate.site.stacks, key=Number, reverse=True):
        if release != candidate.site.defaults.tensorflow:
            yield Change("stack", f"the default TensorFlow is {release}", {"defaults": {"tensorflow": release}})


def cuda_from_wheels(candidate: Candidate) -> Iterator[Change]:
    if candidate.stack.build == "wheel" and candidate.stack.cuda_modules:
        values = candidate.in_stack(cuda_modules=[], cuda=None, cudnn=None)
        yield Change("cuda", "TensorFlow installs its own CUDA instead of using the modules", values)


def toolkit_for_nccl(catalogue: Catalogue, candidate: Candidate) -> list[Change]:
    """Where the site file names no CUDA module that is there, Horovod would be built without NCCL."""
    recipe, offered = candidate.plan.recipe, [name for name in catalogue.modules if version_of(name, "cuda")]
    if not recipe.nccl_switch or candidate.stack.cuda_modules or any(map(catalogue.offers, recipe.toolkits)):
        return []
    kept = [name for name in candidate.site.modules.available if not version_of(name, "cuda")]
    values = {"modules": {"system": catalogue.system, "available": [*kept, *offered]}}
    change = Change(
        "toolkits", f"the CUDA modules are {', '.join(offered)}. Their nvcc builds Horovod with NCCL", values
    )
    return [change] if offered and candidate.changed(change).plan.recipe.toolkits else []


def look_at_storage(login: Login, candidate: Candidate) -> dict[str, str]:
    """The `cache` folder and the `environment`, whether that is `ready`, and the `free` bytes if it can be written."""
    result = login.script(joined(piece("strict.sh"), setup_script.locating(candidate.plan), piece("doctor/storage.sh")))
    return dict(re.findall(r"(?m)^hpcflow-(\w+)=(.*)$", result.stdout))


def check_storage(login: Login, candidate: Candidate) -> Failure | None:
    seen, needed = look_at_storage(login, candidate), candidate.plan.recipe.gigabytes
    cache, free = seen.get("cache", "the cache folder"), int(seen.get("free") or -1) / 1e9
    if seen.get("ready") or free >= needed:
        return None
    message = f"{cache} has {free:.1f} GB free, and {needed} are needed" if free >= 0 else f"{cache} cannot be written"
    fix = f"free some space, or set HPCFLOW_CACHE_DIR to a shared folder with {needed} GB free"
    return Failure(message, fix, f"df -h {shlex.quote(cache)}", sign="storage")


def other_storage(login: Login, candidate: Candidate) -> Iterator[Change]:
    """Of the site's two places, the first that can be written is used, and otherwise the home folder."""
    asking = "; ".join(f"[[ ! -w {place} ]] || echo '{place}'" for place in _PLACES)
    said, storage = (
        login.script(f"{asking}; echo ${{HPCFLOW_CACHE_DIR:+chosen}}").stdout.split(),
        candidate.site.storage,
    )
    if "chosen" in said:  # It overrules any site file.
        return
    if storage.project and storage.scratch:
        yield Change("storage", f"environments go to {storage.scratch}", {"storage": {"project": False}})
    for place in (place for place in _PLACES if place in said and place not in (storage.project, storage.scratch)):
        yield Change("storage", f"environments go to {place}", {"storage": {"project": place}})
    if storage.project or storage.scratch:
        yield Change("storage", "environments go to the home folder", {"storage": False})


def build(login: Login, trial: str) -> tuple[Failure | None, str]:
    """Runs a trial's setup.sh, and returns also what it said."""
    shown = logging.getLogger("hpcflow").isEnabledFor(logging.INFO)
    result = login.inside(f"set -o pipefail\nbash {trial}/setup.sh 2>&1 | tee >(cat >&2)", shown)
    if not result.returncode:
        return None, result.stdout
    message, fix = (re.findall(r"(?m)^error: (.*)\n  fix: (.*)", result.stdout) or [("setup.sh failed", None)])[-1]
    signs = {"network": "download", "storage": "disk|quota|cannot write|has no locks", "limit": "memory ran|at a limit"}
    signs |= {"index": "no versions that fit", "python": "Python|TensorFlow"}
    sign = next((name for name, pattern in signs.items() if re.search(pattern, message)), "compiler")
    own = fix if sign in ("storage", "limit") else None
    return Failure(message, own, f"bash {login.there}/{trial}/setup.sh", result.stdout, sign), result.stdout


def build_alternatives(login: Login, catalogue: Catalogue, candidate: Candidate, failure: Failure) -> Iterator[Change]:
    """Each takes minutes, so only those that could help are tried."""
    if failure.sign == "storage":
        yield from other_storage(login, candidate)
    if failure.sign in ("index", "python"):
        yield from list(other_pythons(catalogue, candidate))[:1]
        yield from other_stacks(candidate)
    if failure.sign == "compiler":
        for compiler in (name for name in candidate.plan.modules if re.match("(?i)gcc|gnu", name)):
            yield from list(other_versions(catalogue, candidate, compiler))[:2]
        yield from list(other_mpis(catalogue, candidate))[:1]
    if failure.sign in ("compiler", "limit", "index") and candidate.plan.engine == "horovod":
        yield from other_engine(candidate)
