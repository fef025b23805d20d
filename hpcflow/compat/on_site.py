"""The rules on a site: which modules to load for a TensorFlow, and what to load instead when they clash."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hpcflow.compat import gpus, tables
from hpcflow.compat.combination import Combination, OwnBuild
from hpcflow.compat.numbers import Number
from hpcflow.compat.report import CudaReport, with_fix
from hpcflow.compat.rules import WHEELS_ON_THE_PATH, doubt, judge, takes_any_cudnn, verdict
from hpcflow.findings import Finding, error, warning
from hpcflow.sites.schema import NodeType, Site, Stack

_MODULE_NAMES = {
    "cuda": r"(?:cuda(?:-?toolkit|core)?|cuda[\d.]+/toolkit)",
    "cudnn": r"cudnn[\w.-]*",
    "nccl": r"nccl[\w.-]*",
    "python": r"(?:cray-)?python3?",
    "tensorflow": r"(?:py-)?tensorflow[\w.-]*?(?<!datasets)(?<!probability)(?<!addons)",
}


@dataclass(frozen=True)
class Setup:
    """A TensorFlow, and the site's modules under it."""

    tensorflow: str
    stack: Stack
    versions: Combination
    gaps: tuple[Finding, ...] = ()  # what was asked for, or is needed, and the site lacks

    @property
    def commands(self) -> str:
        modules = " ".join(filter(None, [self.stack.python_module, *self.stack.cuda_modules, *self.stack.modules]))
        steps = [f"module load {modules}"] if modules else []
        if self.stack.build == "wheel":
            steps.append(
                "pip install " + " ".join(f"'{one}'" for one in (self.versions.requirement, *self.versions.pins))
            )
        elif self.stack.build == "wheelhouse":
            steps.append(f"pip install --no-index tensorflow=={self.tensorflow}")
        if self.versions.package == "and-cuda" and tables.wheel_fault(Number(self.tensorflow)):
            steps.append(WHEELS_ON_THE_PATH)
        return " && ".join(steps)

    def findings(self, nodes: list[NodeType]) -> list[Finding]:
        found = list(self.gaps)
        for node in nodes or [NodeType()]:
            gpu = self.versions.gpu or (gpus.identify(node.gpu_model) if node.gpu_model else None)
            driver = self.versions.driver or (Number(node.driver) if node.driver else None)
            found += judge(replace(self.versions, gpu=gpu, driver=driver))
        return list(dict.fromkeys(found))


def listed_release(site: Site, wanted: Number) -> str | None:
    """`1.9` names 1.9.0."""
    return max((name for name in site.stacks if Number(name).starts_with(wanted)), key=Number, default=None)


def set_up(site: Site, asked: Combination) -> Setup:
    """The modules for what was asked. What it leaves open is as the site's table says, or else as the rules do."""
    wanted = asked.tensorflow or Number(site.defaults.tensorflow)
    listed = listed_release(site, wanted) if asked.package == "gpu" else None
    tensorflow = Number(listed) if listed else wanted
    build = tables.builds().get(tensorflow.minor)
    stack = site.stacks[listed] if listed else _over_python(site, build, asked.python)
    versions = replace(asked, tensorflow=tensorflow, python=asked.python or Number(stack.python))
    if stack.build != "wheel":
        versions = replace(versions, own_build=_own_build(site, stack))
    gaps = []
    if asked.python and not listed and asked.python.minor != Number(stack.python).minor:
        gaps.append(error("python", f"{site.title} has no module for Python {asked.python}", code="module-missing"))

    if stack.build == "wheel" and site.stacks[site.defaults.tensorflow].build == "wheelhouse":
        message = f"{site.title}'s pip installs only the site's wheels, which may not include TensorFlow {tensorflow}"
        gaps.append(
            doubt(
                "python", message, 'if the site has that wheel, add a stack with build = "wheelhouse" to the site file'
            )
        )

    cuda_modules = modules_of(site, "cuda")
    if asked.cuda:
        module = next((name for name, number in reversed(cuda_modules.items()) if number.starts_with(asked.cuda)), None)
        module = module or next((name for name, v in cuda_modules.items() if v.minor == asked.cuda.minor), None)
        if module is None:
            gaps.append(error("cuda", f"{site.title} has no module for CUDA {asked.cuda}", code="module-missing"))
        stack = _with_cuda(site, stack, module, build)
    elif stack.build == "wheel" and not stack.cuda_modules and not stack.cuda and asked.package in ("gpu", "and-cuda"):
        if tensorflow >= tables.FIRST_WITH_EXTRA:
            versions = replace(versions, package="and-cuda")
        elif build and (module := best_cuda(cuda_modules, build)):
            stack = _with_cuda(site, stack, module, build)
        elif build:
            fitting = tables.span_of_toolkits(build)
            gaps.append(
                error(
                    "cuda",
                    f"TensorFlow {tensorflow} needs CUDA {fitting}, and {site.title} has no such module",
                    code="module-missing",
                )
            )

    cuda, cudnn = (_loaded(stack, kind) for kind in ("cuda", "cudnn"))
    versions = replace(versions, cuda=cuda or asked.cuda, cudnn=asked.cudnn or cudnn, sets_library_path=True)
    cards = [asked.gpu.capability] if asked.gpu else capabilities_of(site)
    # A GPU that is not known may be old too. One environment serves all the site's.
    if takes_any_cudnn(versions) and any(not card or card < tables.OLDEST_GPU_OF_NEW_CUDNN for card in cards):
        versions = replace(versions, pins=(tables.CUDNN_PIN,))
    if build and stack.build == "wheel" and cuda and not versions.cudnn:
        message = (
            f"TensorFlow {tensorflow} needs cuDNN {build.cudnn}, but the site file lists none for {site.title}'s CUDA"
        )
        gaps.append(warning("cudnn", message, "look for one with `module spider cudnn`, and name it in the site file"))
    return Setup(str(tensorflow), stack, versions, tuple(gaps))


def capabilities_of(site: Site) -> list[Number | None]:
    """Of each kind of GPU node. None where the site file does not tell."""
    models = [node.gpu_model for node in site.node_types.values() if node.gpus]
    return [gpus.identify(model).capability if model else None for model in models]


def version_of(module: str, kind: str) -> Number | None:
    match = re.search(rf"(?i)(?:^|/){_MODULE_NAMES[kind]}/v?(\d+(?:\.\d+)+)", module)
    return Number(match[1]) if match else None


def goes_with(library: str, cuda_module: str) -> bool:
    """A cuDNN or NCCL module often names its CUDA: `cudnn/8.9.7.29-12`, `cuDNN/8.4.1-CUDA-11.7.0`."""
    named, cuda = re.search(r"(?i)(?:cuda[-_]?|\d-v?(?=1[0-3]\b))(\d\d?)", library), version_of(cuda_module, "cuda")
    return not (named and cuda) or int(named[1]) == cuda[0]


def modules_of(site: Site, kind: str) -> dict[str, Number]:
    found = {name: number for name in site.all_modules if (number := version_of(name, kind))}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def _loaded(stack: Stack, kind: str) -> Number | None:
    """A module's name is believed before `cuda` or `cudnn`, which an extending file may have left behind."""
    stated = getattr(stack, kind)
    named = [number for name in (*stack.cuda_modules, *stack.modules) if (number := version_of(name, kind))]
    return named[-1] if named else Number(stated) if stated else None


def _own_build(site: Site, stack: Stack) -> OwnBuild:
    cuda, cudnn, oldest = (Number(text) if text else None for text in (stack.cuda, stack.cudnn, stack.oldest_cuda))
    return OwnBuild(site.title, Number(stack.python), cuda, cudnn, oldest, brings_cuda=stack.build == "conda")


def python_modules(site: Site) -> dict[str | None, Number]:
    """None stands for a Python that uv obtains."""
    pythons: dict[str | None, Number] = {name: number.minor for name, number in modules_of(site, "python").items()}
    return pythons | {stack.python_module: Number(stack.python).minor for stack in site.stacks.values()}


def _over_python(site: Site, build: tables.Build | None, asked: Number | None) -> Stack:
    """For a wheel that the site does not list: the newest of its Pythons that will do."""
    pythons = python_modules(site)
    if None in pythons and asked:  # uv obtains any.
        pythons[None] = asked.minor
    elif None in pythons and build and pythons[None] not in build.pythons:
        pythons[None] = max(build.pythons)

    def merit(module: str | None) -> tuple[bool, bool, Number]:
        python = pythons[module]
        return bool(asked and asked.minor == python), bool(build and python in build.pythons), python

    module = max(reversed(pythons), key=merit)
    return Stack(build="wheel", python=str(pythons[module]), python_module=module)


def best_cuda(modules: dict[str, Number], build: tables.Build) -> str | None:
    """The toolkit that it was built on, or else the next newer, or else the next older."""
    fitting = [name for name, number in modules.items() if number.minor in tables.toolkits_for(build)]
    return next((name for name in fitting if modules[name].minor >= build.cuda), fitting[-1] if fitting else None)


def _with_cuda(site: Site, stack: Stack, module: str | None, build: tables.Build | None) -> Stack:
    if module in stack.cuda_modules:
        return stack
    modules, cudnn = [module] if module else [], None
    if sibling := next((other for other in site.stacks.values() if module in other.cuda_modules), None):
        modules, cudnn = list(sibling.cuda_modules), sibling.cudnn
    if stack.build == "wheel" and build and not cudnn and not any(version_of(name, "cudnn") for name in modules):
        fitting = [name for name, v in modules_of(site, "cudnn").items() if build.cudnn <= v < (build.cudnn[0] + 1,)]
        modules += [name for name in fitting if module and goes_with(name, module)][:1]
    # Of the site's own build, `cuda` and `cudnn` say what it was built on.
    stated = {"cuda": None, "cudnn": cudnn} if stack.build == "wheel" else {}
    return stack.model_copy(update={"cuda_modules": tuple(modules), **stated})


def alternative(site: Site, failed: Setup, nodes: list[NodeType], listed_only: bool = False) -> Setup | None:
    """The nearest setup that works on these nodes."""
    keep = Combination(gpu=failed.versions.gpu, driver=failed.versions.driver, horovod=failed.versions.horovod)
    here = Number(failed.tensorflow)

    def candidates() -> Iterator[Combination]:
        yield replace(keep, tensorflow=here)
        for cuda in reversed(modules_of(site, "cuda").values()):
            if failed.stack.build == "wheel" or (failed.stack.cuda and cuda.minor == Number(failed.stack.cuda).minor):
                yield replace(keep, tensorflow=here, cuda=cuda)
        for releases in ([Number(name) for name in site.stacks], [] if listed_only else list(tables.builds())):
            for release in sorted(releases, key=lambda release: tables.releases_apart(here, release)):
                yield replace(keep, tensorflow=release)

    setups = (set_up(site, candidate) for candidate in candidates())
    return next((setup for setup in setups if verdict(setup.findings(nodes))), None)


def check_site(site: Site, asked: Combination) -> CudaReport:
    """One setup; or, if no software was named, the site's whole table."""
    if not site.accelerator.cuda:
        message = f"{site.title}'s accelerator is {site.accelerator.name}, which uses no CUDA"
        return CudaReport([doubt("gpu", message, "test the accelerators with --probe")])
    nodes = [node for node in site.node_types.values() if node.gpus]
    named = asked.tensorflow or asked.cuda or asked.cudnn or asked.python
    releases = [asked.tensorflow] if named else [Number(name) for name in site.stacks]
    findings, matrix = [], []
    for setup in (set_up(site, replace(asked, tensorflow=release)) for release in releases):
        found = setup.findings(nodes)
        if verdict(found) is False:
            found = with_fix(found, fix_in_words(site, setup, alternative(site, setup, nodes)))
        findings += [*found, *_wheel_differs(site, setup)]
        matrix.append(_matrix_row(setup, nodes))
    if nodes and not asked.gpu and not all(node.gpu_model for node in nodes):
        findings.append(doubt("gpu", f"the model of {site.title}'s GPUs is not known", "add --gpu, or --probe"))
    if nodes and not asked.driver and not all(node.driver for node in nodes):
        findings.append(
            Finding("driver", "note", f"{site.title}'s driver is not known, so it was not checked", "add --probe")
        )
    return CudaReport(list(dict.fromkeys(findings)), {"matrix": matrix})


def fix_in_words(site: Site, failed: Setup, working: Setup | None) -> str:
    if working is None:
        return f"nothing in the site file of {site.title} would work. Ask the cluster's staff, or correct the site file"
    other = f"use TensorFlow {working.tensorflow}: " if working.tensorflow != failed.tensorflow else ""
    return other + working.commands


def _wheel_differs(site: Site, setup: Setup) -> Iterator[Finding]:
    if not setup.versions.own_build or verdict(f for f in setup.findings([]) if f.part == "cuda") is False:
        return
    wheel = replace(setup.versions, own_build=None)
    build = wheel.build
    if build and any(found.severity == "error" and found.part == "cuda" for found in judge(wheel)):
        fitting = tables.span_of_toolkits(build)
        message = (
            f"CUDA {wheel.cuda} fits only {site.title}'s own build of TensorFlow {setup.tensorflow}. "
            f"The wheel from `pip install {wheel.requirement}` needs CUDA {fitting}"
        )
        module = best_cuda(modules_of(site, "cuda"), build)
        yield warning("cuda", message, module and f"if you install it yourself: module load {module}")


def _matrix_row(setup: Setup, nodes: list[NodeType]) -> dict[str, object]:
    models = [setup.versions.gpu.name] if setup.versions.gpu else [node.gpu_model for node in nodes]
    return {
        "tensorflow": setup.tensorflow,
        "build": setup.stack.build,
        "python": str(setup.versions.python),
        "cuda": "its own" if setup.versions.package == "and-cuda" else setup.versions.cuda and str(setup.versions.cuda),
        "gpus": ", ".join(dict.fromkeys(filter(None, models))),
        "works": verdict(setup.findings(nodes)),
        "commands": setup.commands,
    }
