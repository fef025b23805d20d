"""Modules -> a site's MPI, and the TensorFlow stacks that they allow."""

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hpcflow.compat import on_site, tables
from hpcflow.compat.combination import Combination
from hpcflow.compat.numbers import Number
from hpcflow.compat.observation import observe
from hpcflow.compat.rules import verdict
from hpcflow.discovery.hardware import Draft
from hpcflow.findings import InputError
from hpcflow.sites.loader import load_site
from hpcflow.sites.modules import Catalogue, Chain
from hpcflow.sites.schema import PLUGIN_OF_FAMILY, Site, Stack

Seen = dict[str, Any]
_MPI_NAMES = {
    "openmpi": r"open-?mpi[\w-]*|hpcx",
    "mpich": r"(?:cray-)?mpich\d?|mvapich[\w-]*|impi|intel-?(?:oneapi-)?mpi",
}
_CONDA = re.compile(r"(?i)(?:^|/)(?:ana|mini)(?:conda|forge)\d?(?:/|$)")
_KINDS = ("python", "cuda", "cudnn", "nccl", "tensorflow")
_MOST_EXAMINED = 24
_OLDEST_PYTHON = Number("3.6")  # that the worker runs on


def describe(catalogue: Catalogue, plugins: list[str], default_plugin: str, draft: Draft) -> None:
    """`draft` has its nodes and partitions already."""
    mpi, first = _mpi_and_parents(catalogue)
    loaded = {*first, *([mpi] if mpi else [])}
    usable = [name for name, ways in catalogue.modules.items() if any(set(way) <= loaded for way in ways)]
    relevant = sorted((name for name in usable if _is_relevant(name)), key=_natural)
    if mpi and any(not any(set(way) <= set(first) for way in catalogue.modules[name]) for name in relevant):
        first = (*first, mpi)  # The tf engine needs no MPI, but needs what this one makes visible.
    others = [name for name in usable if family_of(name) and name != mpi]
    modules = {"system": catalogue.system, "init": catalogue.init, "first": first, "available": relevant + others}
    draft.values["modules"] = {key: value for key, value in modules.items() if value}
    if first:
        draft.say("the branch of the module hierarchy that has the most useful modules", "modules", "first")
    draft.values["mpi"] = _mpi(mpi, plugins, default_plugin, draft)
    if mpi and mpi.startswith("cray-mpich"):
        draft.values.setdefault("variables", {})["MPICH_GPU_SUPPORT_ENABLED"] = "0"
        draft.say(
            "NCCL sends the GPUs' data. With GPU support on, MPI aborts unless the program was linked with cc",
            "variables",
        )
    _stacks(_examined(catalogue, first, relevant), draft)


def family_of(name: str) -> str | None:
    return next(
        (family for family, form in _MPI_NAMES.items() if re.search(rf"(?i)(?:^|/)(?:{form})(?:/|$)", name)), None
    )


def _is_relevant(name: str) -> bool:
    return bool(_CONDA.search(name)) or any(on_site.version_of(name, kind) for kind in _KINDS)


def _natural(name: str) -> tuple[str, list[int]]:
    return name.partition("/")[0].lower(), [int(digits) for digits in re.findall(r"\d+", name.partition("/")[2])]


def _mpi_and_parents(catalogue: Catalogue) -> tuple[str | None, Chain]:
    def merit(choice: tuple[str | None, Chain]) -> tuple[Any, ...]:
        mpi, parents = choice
        usable = [n for n in relevant if any(set(way) <= {*parents, mpi} for way in catalogue.modules[n])]
        kinds = sum(any(on_site.version_of(name, kind) for name in usable) for kind in _KINDS)
        by_gcc = all(re.match(r"(?i)gcc|gnu|cuda|std", parent) for parent in parents)  # TensorFlow's compiler
        return (
            kinds,
            by_gcc,
            family_of(mpi or "") == "openmpi",
            [_natural(n)[1] for n in parents],
            _natural(mpi or "")[1],
        )

    relevant = [name for name in catalogue.modules if _is_relevant(name)]
    choices: list[tuple[str | None, Chain]] = [
        (name, way) for name, ways in catalogue.modules.items() if family_of(name) for way in ways
    ]
    # An MPI at the top of the tree goes with any branch.
    branches = {(), *(way for name in relevant for way in catalogue.modules[name] if not any(map(family_of, way)))}
    tops = [mpi for mpi, way in choices if not way] or ([] if choices else [None])
    return max([*choices, *((mpi, branch) for mpi in tops for branch in sorted(branches))], key=merit)


def _mpi(module: str | None, plugins: list[str], default_plugin: str, draft: Draft) -> dict[str, Any]:
    family = (module and family_of(module)) or "mpich"
    values: dict[str, Any] = {"family": family, **({"modules": [module]} if module else {"from_wheel": True})}
    if not module:
        draft.say("no MPI module was found. MPI from a wheel will not use a fast network", "mpi", "from_wheel")
    plugin = "default" if default_plugin.startswith("cray") else PLUGIN_OF_FAMILY[family]
    if plugin not in (*plugins, "default"):
        draft.say(f"srun has no {plugin} plugin, only: {', '.join(plugins)}", "mpi", "launcher")
        return values | {"launcher": "mpiexec"}
    draft.say(f"unverified: the usual plugin for this MPI. srun has: {', '.join(plugins)}", "mpi", "pmi")
    return values | {"launcher": "srun", "pmi": plugin}


def _examined(catalogue: Catalogue, first: Chain, names: list[str]) -> dict[str, Seen | None]:
    """Each module that may hold a Python, with what that Python says of itself."""
    wanted = [
        n for n in names if _CONDA.search(n) or on_site.version_of(n, "python") or on_site.version_of(n, "tensorflow")
    ]
    wanted = [name for name in wanted if (on_site.version_of(name, "python") or _OLDEST_PYTHON) >= _OLDEST_PYTHON]

    def python_with(modules: Chain) -> Seen | None:
        with contextlib.suppress(InputError):
            return observe("python", catalogue.loading(modules) if modules else ())
        return None

    def examine(name: str) -> Seen | None:
        seen = python_with((*first, name))
        brought_none = seen and without and seen["executable"] == without["executable"] and name not in already
        return None if brought_none else seen

    # Asked, and not looked up on the PATH, where pyenv and its like keep only a shim.
    without = python_with(()) if wanted else None
    already = os.environ.get("LOADEDMODULES", "").split(":")
    newest = sorted(wanted, key=lambda name: _natural(name)[1], reverse=True)
    with ThreadPoolExecutor(4) as pool:
        seen = dict(zip(newest, pool.map(examine, newest[:_MOST_EXAMINED]), strict=False))
    return {name: seen.get(name) for name in wanted}


def _stacks(examined: dict[str, Seen | None], draft: Draft) -> None:
    pythons: dict[str, Number] = {}
    own: dict[str, Stack] = {}
    for name, seen in examined.items():
        python = _python_of(name, seen)
        release = _tensorflow_of(name, seen)
        if python is None:
            draft.say(f"unknown: the Python version of {name}, so this module has no stack here", "stacks")
        elif release:
            own[release] = _own_stack(name, python, seen, draft)
            draft.say(
                "found by loading the module" if seen else "unverified: from the module's name", "stacks", release
            )
        if python and not on_site.version_of(name, "tensorflow"):
            pythons[name] = python
    wheels = _wheels(pythons, draft)
    if not (own or wheels):
        draft.say("no module supports any TensorFlow, so uv installs a Python. uv must be on the PATH", "stacks")
        wheels = dict(load_site("local").stacks)
    stacks = own | {
        name: stack for name, stack in wheels.items() if not any(Number(name).minor == Number(o).minor for o in own)
    }
    default = max(stacks, key=lambda name: (Number(name) < tables.FIRST_WITH_KERAS_3, Number(name)))
    draft.values["defaults"]["tensorflow"] = default
    draft.say(
        "the newest release that comes with Keras 2, which Horovod needs, if there is such a release",
        "defaults",
        "tensorflow",
    )
    draft.values["stacks"] = {
        name: stacks[name].model_dump(exclude_defaults=True) for name in sorted(stacks, key=Number)
    }


def _python_of(name: str, seen: Seen | None) -> Number | None:
    named = re.search(r"(?i)(?:python3?[/-]|py)(3)\.?(\d\d?)", name)
    text = seen["python"] if seen else named and ".".join(named.groups())
    version = Number(re.sub(r"[^\d.].*", "", text)).minor if text else None
    return version if version and version >= _OLDEST_PYTHON else None


def _tensorflow_of(name: str, seen: Seen | None) -> str | None:
    """A build without GPU code is no stack, though wheels can still be installed over its Python."""
    build = seen and seen["tensorflow"]
    if build and build["version"]:
        return re.sub(r"\.?[^\d.].*", "", build["version"]) if build["cuda_build"] else None
    named = on_site.version_of(name, "tensorflow")
    return str(named) if named and "cpu" not in name.lower() else None


def _own_stack(name: str, python: Number, seen: Seen | None, draft: Draft) -> Stack:
    build = (seen and seen["tensorflow"]) or {}
    named = re.search(r"(?i)cuda-?(\d+\.\d+)", name)
    cuda = build.get("cuda") if "." in str(build.get("cuda")) else named and named[1]
    needs_module = cuda and seen and not any(library.startswith("libcudart") for library in seen["libraries"])
    offered = [(one, on_site.version_of(one, "cuda")) for one in draft.values["modules"].get("available", [])]
    fitting = [one for one, version in offered if needs_module and version and version.minor == Number(str(cuda)).minor]
    return Stack(build="site", python=str(python), python_module=name, cuda=cuda, cuda_modules=tuple(fitting[-1:]))


def _wheels(pythons: dict[str, Number], draft: Draft) -> dict[str, Stack]:
    """Every official release for which the rules find modules, and which runs on all kinds of GPU here."""
    if not pythons:
        return {}
    # The rules learn a module's Python from its name or from a stack, so each gets one that no release matches.
    known = {
        f"0.{i}": Stack(build="wheel", python=str(v), python_module=name) for i, (name, v) in enumerate(pythons.items())
    }
    tables_so_far = {key: draft.values[key] for key in ("name", "title", "node_types", "partitions", "modules", "mpi")}
    site = Site.model_validate({"defaults": {"tensorflow": "0.0"}, "stacks": known, **tables_so_far})
    nodes = [node for node in site.node_types.values() if node.gpus]
    tested = {Number(name).minor: Number(name) for name in load_site("local").stacks}
    found = {}
    for release in tables.builds():
        setup = on_site.set_up(site, Combination(tested.get(release, release), package="gpu" if nodes else "cpu"))
        findings = [one for one in setup.findings(nodes) if nodes or one.part == "python"]
        if setup.stack.python_module in pythons and verdict(findings) is not False:
            found[setup.tensorflow] = _with_nccl(setup.stack, site)
            for gap in setup.gaps:
                draft.say(f"unknown: {gap.message}", "stacks", setup.tensorflow)
    return found


def _with_nccl(stack: Stack, site: Site) -> Stack:
    fitting = [
        n for n in on_site.modules_of(site, "nccl") for cuda in stack.cuda_modules[:1] if on_site.goes_with(n, cuda)
    ]
    return stack.model_copy(update={"modules": tuple(fitting[-1:])})
