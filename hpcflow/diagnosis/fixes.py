"""Turns a cause into a fix for this site and this run."""

import difflib
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta

from hpcflow.compat import on_site, recipes, solver, tables
from hpcflow.compat.combination import Combination, as_typed
from hpcflow.compat.rules import judge
from hpcflow.findings import Finding, InputError
from hpcflow.logfiles.signatures import Signature, causes
from hpcflow.options import memory_mib
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.schema import Site
from hpcflow.slurm.times import format_time
from hpcflow.worker.format import manifest
from hpcflow.worker.format.conventions import ALL_BUT_DEAD_ENDS

# Names that differ between `import` and `pip install`.
_DISTRIBUTIONS = {"cv2": "opencv-python-headless", "sklearn": "scikit-learn", "PIL": "pillow", "yaml": "pyyaml"}
_WELL_KNOWN = ("tensorflow", "keras", "horovod", "mpi4py", "torch", "jax", "numpy", "scipy", "pandas", "matplotlib")


@dataclass
class Case:
    """What is known of a job beside its cause."""

    facts: dict[str, str] = field(default_factory=dict)
    said: str = ""  # the lines of evidence
    site: Site | None = None
    run: RunFolder | None = None

    def resume(self, options: str = "") -> str | None:
        return f"hpcflow resume {self.run.shell_path} {options}".rstrip() if self.run else None


def fix_for(cause: str, case: Case, signature: Signature) -> str:
    """The most particular first: the line's own, that for this site and run, and last the cause's."""
    better = _FIXES.get(cause) if signature.general or not signature.fix else None
    fix = (better(case) if better else None) or signature.fix or causes()[cause].fix
    if cause == "python-import-error" and "user_site" in case.facts and "~/.local" not in fix:
        return f"packages in ~/.local were used, so first try: export PYTHONNOUSERSITE=1. Otherwise, {fix}"
    return fix


def versions(case: Case) -> Combination | None:
    """As far as the log gives them away. Without TensorFlow's, it is the newest release that loads those libraries."""
    try:
        given = as_typed({name: case.facts[name] for name in _VERSION_FACTS if name in case.facts})
    except InputError:
        return None
    libraries = {case.facts[name] for name in ("library", "runtime") if name in case.facts}
    fitting = [release for release, build in tables.builds().items() if libraries and libraries <= set(build.libraries)]
    return given if given.tensorflow or not fitting else replace(given, tensorflow=fitting[-1])


_VERSION_FACTS = ("tensorflow", "cuda", "cudnn", "driver", "gpu")


def clashes(case: Case) -> list[Finding]:
    given = versions(case)
    return [found for found in judge(given) if found.severity == "error"] if given else []


def _by_the_rules(case: Case) -> str | None:
    given = versions(case)
    if given and case.site and case.site.modules.system != "none":
        nodes = [node for node in case.site.node_types.values() if node.gpus]
        here = on_site.set_up(case.site, Combination(given.tensorflow, gpu=given.gpu, driver=given.driver))
        if working := on_site.alternative(case.site, here, nodes):
            return on_site.fix_in_words(case.site, here, working)
    if given and given.tensorflow and clashes(case):
        return solver.in_words(given, solver.repair(given))
    return None


def _library(case: Case) -> str | None:
    given, library = versions(case), case.facts.get("library", "")
    if "tensorflow" in case.facts and (fix := _by_the_rules(case)):
        return fix
    if library.startswith("libcudnn"):
        return f"load cuDNN {library.partition('.so.')[2]}. Find it with: module spider cudnn"
    fitting = [release for release, kit in tables.toolkits().items() if library in kit.libraries]
    if given and given.build and "runtime" in case.facts:
        fitting = [release for release in fitting if release in tables.toolkits_for(given.build)] or fitting
    if not fitting:
        build = given.build if given else None
        return f"load CUDA {tables.span_of_toolkits(build)} and cuDNN {build.cudnn}" if build else None
    offered = on_site.modules_of(case.site, "cuda") if case.site else {}
    if modules := [name for name, version in offered.items() if version.minor in fitting]:
        return f"module load {modules[-1]}"
    return f"load CUDA {tables.span(fitting, list(tables.toolkits()))}, which has {library}. See: module spider cuda"


def _cudnn(case: Case) -> str | None:
    if "tensorflow" in case.facts and (fix := _by_the_rules(case)):
        return fix
    if "cudnn_wanted" not in case.facts:
        return None
    wanted = as_typed({"cudnn": case.facts["cudnn_wanted"]}).cudnn
    assert wanted
    exact = "compatibility version" in case.said  # The wording of releases that take no newer minor version.
    offered = on_site.modules_of(case.site, "cudnn") if case.site else {}
    for name, version in offered.items():
        if version.minor == wanted.minor or (not exact and version[0] == wanted[0] and version >= wanted):
            return f"module load {name}"
    return f"load cuDNN {wanted.minor}{'' if exact else f' or a later {wanted[0]}.x'}. See: module spider cudnn"


def _hardware(case: Case) -> str | None:
    if fix := _by_the_rules(case):
        return fix
    given = versions(case)
    fitting = (
        given
        and (given.gpu or given.driver)
        and solver.releases_that_fit(Combination(driver=given.driver, gpu=given.gpu))[True]
    )
    return (
        f"use TensorFlow {tables.span(fitting, list(tables.builds()))}, on the CUDA that it was built for"
        if fitting
        else None
    )


def _module(case: Case) -> str | None:
    if re.search(r"(module|ml): (command )?not found", case.said):
        init = case.site and case.site.modules.init
        return f"start the script with `#!/bin/bash -l`{f', or with: source {init}' if init else ''}"
    name = case.facts.get("module")
    if name is None:
        return None
    family = name.partition("/")[0]
    offered = [other for other in (case.site.all_modules if case.site else []) if other != name]
    kin = [other for other in offered if other.partition("/")[0].lower() == family.lower()]
    nearest = difflib.get_close_matches(name, kin or offered, n=1, cutoff=0 if kin else 0.7)
    return (f"module load {nearest[0]}, or " if nearest else "") + f"list the versions with: module spider {family}"


def _import(case: Case) -> str | None:
    package = case.facts.get("package", "").partition(".")[0]
    if not package or re.search(r"named '?\w+\.", case.said):
        return None
    distribution = _DISTRIBUTIONS.get(package, package)
    if case.run and (own := _of_the_project(package, case.run)):
        return own
    if case.run and package in ("horovod", "mpi4py") and case.run.plan.environment.installs:
        return "run again with --engine horovod"
    if case.run:
        return (
            f"if {package} is a public package, put {distribution} in a requirements.txt, and run again with "
            "--requirements requirements.txt. If it is your own code, give --project a folder that contains it"
        )
    fix = (
        "load the module or activate the environment that has the package. "
        f"Or, with the job's Python: pip install {distribution}"
    )
    if package in _DISTRIBUTIONS or package in _WELL_KNOWN:
        return fix
    return f"if {package} is your own file, put it beside the script, or add its folder to PYTHONPATH. Otherwise {fix}"


def _of_the_project(package: str, run: RunFolder) -> str | None:
    """A package of the same name on PyPI would be a stranger's."""
    record, ending = manifest.read(run.path), rf"(.*/)?{re.escape(package)}(/.*|\.py)"
    copied = record.get("files") or [str(path.relative_to(run.code)) for path in run.code.rglob("*.py")]
    for name in sorted(copied, key=len):
        if name.endswith(".py") and (match := re.fullmatch(ending, name)):
            folder = os.path.normpath(os.path.join(record.get("root", "."), match[1] or "."))
            return f"{package} is part of your project: run again with --env PYTHONPATH={shlex.quote(folder)}"
    for why, names in record.get("left_out", {}).items():
        if name := next((one for one in names if re.fullmatch(ending, one)), None):
            return f"{name} was not copied ({why}): run again with --include {shlex.quote(name)}"
    return None


def _exception(case: Case) -> str | None:
    if "Attempt to convert a value (PerReplica" not in case.said:
        return None
    fault = "Keras 3's `fit` does not work under a strategy of several workers"
    requirement = _tf_keras(case) or "tf-keras"
    if not case.run:
        return (
            f"{fault}. Install the tf-keras that matches your TensorFlow, use tf.keras, and set TF_USE_LEGACY_KERAS=1"
        )
    plan, switch = case.run.plan, "--env TF_USE_LEGACY_KERAS=1"
    if not plan.task.needs_keras_2:  # The plan did not see the strategy or the `fit`.
        return f"{fault}: use tf.keras, and run again with {requirement} in --requirements and with {switch}"
    if plan.environment.installs:
        return f"{fault}: run again with {switch}, and the job gets tf-keras"
    return f"{fault}: in {plan.environment.called}, pip install --no-deps '{requirement}'; then run again with {switch}"


def _tf_keras(case: Case) -> str | None:
    """None unless the job is known to have had a TensorFlow that brings Keras 3."""
    given = versions(case)
    release = case.run.plan.recipe.tensorflow if case.run else str(given and given.tensorflow)
    return recipes.tf_keras(release) if release[0].isdecimal() else None


def _time(case: Case) -> str | None:
    if not (case.run and case.run.plan.time_limit_minutes):
        return None
    plan, limit = case.run.plan, timedelta(minutes=case.run.plan.time_limit_minutes)
    longest = timedelta(minutes=plan.longest_minutes) if plan.longest_minutes else 2 * limit
    return case.resume(f"--time {format_time(min(2 * limit, longest))}" if longest > limit else "")


def _memory(case: Case) -> str | None:
    if not (case.run and (most := case.run.plan.node.memory_mib)):
        return None
    asked = case.run.plan.directives.get("mem")
    if asked and memory_mib(asked) >= most:
        return None
    return case.resume(f"--mem {min(most, 2 * round(memory_mib(asked))) if asked and memory_mib(asked) else most}M")


def _node(case: Case) -> str | None:
    node = case.facts.get("node")
    return case.resume() or (node and f"submit the job again with --exclude={node}, and tell the cluster's staff")


def _mpi(case: Case) -> str | None:
    if case.run:
        return "set mpi.pmi in the site file to a plugin from `srun --mpi=list` that this MPI supports, and run again"
    mpi = case.site and case.site.mpi
    if mpi and mpi.launcher == "srun" and mpi.modules:
        return f"module load {' '.join(mpi.modules)}, and start one task per rank with: srun --mpi={mpi.pmi} python ..."
    return None


def _horovod(case: Case) -> str | None:
    if case.run is None or not case.run.plan.environment.installs:
        patched = "on this TensorFlow, Horovod compiles only with patches: use an environment that hpcflow builds"
        return patched if _tf_keras(case) else None
    return f"hpcflow env remove {case.run.plan.environment_key}, then: {case.resume()}"


def _disk(case: Case) -> str | None:
    scratch = case.site and case.site.storage.scratch
    then = f", then: {case.resume()}" if case.run else ""
    elsewhere = f", or work in {scratch}" if scratch else ""
    where = "`df -h .`" if case.run else "`df -h . ~ /tmp` where the job runs, also inside a container"
    return f"free some space (see `quota -s` and {where}; a quota also limits the number of files){elsewhere}{then}"


def _nccl(case: Case) -> str | None:
    wrong = case.facts.get("interface")
    fix = f"export NCCL_SOCKET_IFNAME={ALL_BUT_DEAD_ENDS}"
    return wrong and f"NCCL chose {wrong}, which does not connect the nodes: {fix}"


_FIXES: dict[str, Callable[[Case], str | None]] = {
    "cuda-library-missing": _library,
    "cudnn-mismatch": _cudnn,
    "driver-too-old": _hardware,
    "gpu-too-new": _hardware,
    "gpu-too-old": _hardware,
    "module-not-found": _module,
    "python-import-error": _import,
    "python-exception": _exception,
    "time-limit": _time,
    "host-out-of-memory": _memory,
    "node-failure": _node,
    "preempted": Case.resume,
    "cancelled": Case.resume,
    "mpi-launch-failure": _mpi,
    "horovod-build-mismatch": _horovod,
    "disk-quota": _disk,
    "nccl-failure": _nccl,
}
