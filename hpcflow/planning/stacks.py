"""Chooses a TensorFlow and its modules, by the rules of check-cuda."""

import re
from dataclasses import dataclass, replace

from hpcflow import engines
from hpcflow.compat import numbers, on_site, tables
from hpcflow.compat.combination import Combination
from hpcflow.compat.numbers import Number
from hpcflow.compat.on_site import Setup
from hpcflow.compat.recipes import UNKNOWN
from hpcflow.compat.rules import verdict
from hpcflow.environments.environment import Environment
from hpcflow.findings import Finding, HpcflowError, InputError, note, warning
from hpcflow.planning import distributing, pins
from hpcflow.planning.request import Pin, Request
from hpcflow.sites.schema import Mpi, NodeType, Site, Stack

TENSORFLOW_PACKAGES = ("tensorflow", "tensorflow-gpu", "tensorflow-cpu")
_FOR_EVERY_ENGINE = "2.15"


@dataclass(frozen=True)
class Choice:
    setup: Setup
    known: bool  # Otherwise its TensorFlow was only assumed, in order to choose modules.
    findings: list[Finding]
    reason: str

    @property
    def tensorflow(self) -> str:
        return self.setup.tensorflow if self.known else UNKNOWN


def choose_stack(
    request: Request, site: Site, environment: Environment, gpu_node: NodeType | None, workers: int
) -> Choice:
    """Refuses a clash, unless forced. `gpu_node` is None for a job without GPUs."""
    installed = request.installed or {}
    typed = environment.tensorflow(
        request.tensorflow, next((installed[n] for n in TENSORFLOW_PACKAGES if n in installed), None)
    )
    known = environment.installs or typed is not None
    reason = "asked for" if request.tensorflow else f"that of {environment.called}" if known else "unknown"
    if stack := environment.stack():
        release = numbers.parse("tensorflow", typed or _FOR_EVERY_ENGINE)
        return Choice(
            Setup(str(release), stack, Combination(release)), known, [] if known else [_unknown(environment)], reason
        )
    cuda = numbers.parse("cuda", request.cuda) if request.cuda else None
    typed = typed or request.assumed_tensorflow
    blamed = ""
    if typed:
        release = _named(typed, request, site)
    else:
        release = _default(request, site, environment, gpu_node, workers)
        is_sites = release == Number(site.defaults.tensorflow)
        reason = reason if not known else "the site's default" if is_sites else "the newest that can run this job here"
        if (pin := request.tensorflow_pin) and environment.installs and not pins.admits(pin, release):
            release, reason = _pinned(pin, request, site, environment, gpu_node), f"pinned in {pin.place}"
            blamed = f"{pin.place} asks for tensorflow{pin.versions}, but "
    setup = on_site.set_up(
        site, Combination(release, cuda=cuda, python=Number(request.python) if request.python else None)
    )
    if blamed and not request.python:  # It may work on another Python than the usual one.
        pythons = pins.pythons_for(site, setup.tensorflow, setup.stack.python)[1:]
        setups = [setup, *(on_site.set_up(site, Combination(release, cuda=cuda, python=one)) for one in pythons)]
        setup = next((one for one in setups if verdict(_relevant(one, environment, gpu_node)) is not False), setup)
    findings = _relevant(setup, environment, gpu_node)
    if not known:  # What holds whatever the TensorFlow is: that the site has that CUDA, and that the driver runs it.
        findings = [found for found in findings if cuda and (found.code == "module-missing" or found.part == "driver")]
        if request.script is None or "tensorflow" in request.script.frameworks or not _has_other(request):
            findings.append(_unknown(environment, f"; the site's modules for {setup.tensorflow} are loaded"))
    errors = [found for found in findings if found.severity == "error"]
    if errors and not request.force:
        fix = _way_out(site, setup, gpu_node, named_cuda=cuda is not None)
        raise HpcflowError(
            errors[0].part, blamed + "; ".join(one.message for one in errors), f"{fix}\n       or --force"
        )
    forced = [warning(found.part, f"{found.message} (continuing because of --force)") for found in errors]
    rest = [Finding(f.part, f.severity, f.message, f.fix, code=f.code) for f in findings if f not in errors]
    if known:
        rest += pins.clash(request.tensorflow_pin, setup.tensorflow, reason)
    return Choice(setup, known, forced + rest, reason)


def usual_image(request: Request, site: Site) -> str | None:
    """The TensorFlow of one of the site's images, where its default would not do: nothing can be added to an image."""
    pin, source = request.tensorflow_pin, request.script
    wants_keras_2 = request.task.needs_keras_2 and not (source and source.needs_keras_3)

    def will_do(name: str) -> bool:
        has_keras = not wants_keras_2 or Number(name) < tables.FIRST_WITH_KERAS_3
        return has_keras and (pin is None or pins.admits(pin, Number(name)))

    fitting = [name for name, stack in site.stacks.items() if stack.image and will_do(name)]
    is_image = site.stacks[site.defaults.tensorflow].image
    return max(fitting, key=Number, default=None) if is_image and site.defaults.tensorflow not in fitting else None


def _has_other(request: Request) -> bool:
    """Whether the code is known to do without TensorFlow."""
    return request.installed is not None or bool(request.script and request.script.frameworks)


def _pinned(pin: Pin, request: Request, site: Site, environment: Environment, gpu_node: NodeType | None) -> Number:
    """The first that the pin admits and that works. If none works, the first, whose faults are then told."""
    releases = pins.candidates(pin, site)
    if not releases:
        message = f"{pin.place} asks for tensorflow{pin.versions}, and hpcflow knows no such release"
        raise InputError("tensorflow", message, "correct the pin, or override it with --tensorflow")

    def works(release: Number) -> bool:
        too_new = request.task.uses in ("horovod", "mpi") and not tables.horovod_row(release)["oldest"]
        found = _relevant(on_site.set_up(site, Combination(release)), environment, gpu_node)
        return not too_new and verdict(found) is not False

    return next(filter(works, releases), releases[0])


def on_another_node(choice: Choice, environment: Environment, node: NodeType) -> list[Finding]:
    """What the hardware of a node has against a stack that was chosen for another."""
    judged = _relevant(choice.setup, environment, node) if choice.known and not environment.stack() else []
    return [Finding(f.part, f.severity, f.message, f.fix, code=f.code) for f in judged if f.part != "python"]


def modules_for(site: Site, stack: Stack, mpi: Mpi | None, gpus: bool) -> tuple[str, ...]:
    # A site's own TensorFlow may not even import without its CUDA, so only a CPU wheel does without.
    cuda = stack.cuda_modules if gpus or stack.build != "wheel" else ()
    if stack.image:  # The image has its own MPI, and needs the site's only to be launched by it.
        launching = mpi.modules if mpi and mpi.launcher != "srun" else ()
        return tuple(dict.fromkeys([*site.modules.first, *launching, *site.containers.modules]))
    python, own_mpi = [stack.python_module], list(mpi.modules if mpi else ())
    # A conda may have an mpicc of its own, which must not come first. Another Python may need the MPI's compiler.
    in_order = (
        [*python, *own_mpi]
        if re.search("(?i)(ana|mini|mamba|^)(conda|forge)", stack.python_module or "")
        else [*own_mpi, *python]
    )
    names = [*site.modules.first, *in_order, *cuda, *stack.modules]
    return tuple(dict.fromkeys(filter(None, names)))


def _unknown(environment: Environment, more: str = "") -> Finding:
    message = f"the TensorFlow of {environment.called} is unknown, so its versions were not checked{more}"
    return note("tensorflow", message, "give its version with --tensorflow")


def _way_out(site: Site, setup: Setup, gpu_node: NodeType | None, named_cuda: bool) -> str:
    working = on_site.alternative(site, setup, [gpu_node] if gpu_node else [], listed_only=True)
    if not working:
        return str(on_site.fix_in_words(site, setup, working))
    own = on_site.set_up(site, Combination(Number(working.tensorflow))).stack == working.stack
    flags = f"--tensorflow {working.tensorflow}"
    if named_cuda or not own:
        flags += f" --cuda {working.versions.cuda}" if working.versions.cuda else " and no --cuda"
    return f"use {flags}, which means: {working.commands}"


def _relevant(setup: Setup, environment: Environment, gpu_node: NodeType | None) -> list[Finding]:
    # A wheel for the CPU needs only its Python, but a site's own build may not even import without its CUDA.
    matter = {"cuda", "cudnn", "driver", "gpu"} if gpu_node or setup.stack.build != "wheel" else set()
    if environment.installs:
        matter.add("python")
    if not gpu_node and setup.stack.build == "wheel":
        setup = replace(setup, versions=replace(setup.versions, package="cpu"))
    return [found for found in setup.findings([gpu_node] if gpu_node else []) if found.part in matter]


def _default(request: Request, site: Site, environment: Environment, gpu_node: NodeType | None, workers: int) -> Number:
    default, task = Number(site.defaults.tensorflow), request.task

    def findings(release: Number) -> list[Finding]:
        return _relevant(on_site.set_up(site, Combination(release)), environment, gpu_node)

    def compiles_at_start(release: Number) -> bool:
        return any(found.code == "no-machine-code" for found in findings(release))

    releases = list(reversed(tables.builds()))
    if task.uses == "horovod":
        releases = [release for release in releases if tables.horovod_row(release)["oldest"]]
    if task.uses == "tf" and task.needs_keras_2 and workers > 1 and not environment.installs:
        releases = [release for release in releases if release < tables.FIRST_WITH_KERAS_3]
    will_do: tuple[bool | None, ...] = (True,)
    if environment.installs and default < _oldest_for(request):
        releases = [release for release in releases if release >= _oldest_for(request)]
    elif not engines.wants_newest(request.engine, task, default):
        # A built-in workload runs on any release, so it need not wait for the driver to compile the default.
        # Nor need a script that keeps its Keras 2 on a newer one.
        free = task.needs_keras_2 or (task.takes_any_release and not (request.engine or site.defaults.engine))
        if not (free and environment.installs) or request.cuda:
            return default
        if task.needs_keras_2 and verdict(found for found in findings(default) if found.part == "gpu") is False:
            will_do = (True, None)  # One that may work on this card is better than one that cannot.
        elif not compiles_at_start(default):
            return default
        releases = [release for release in releases if release > default and not compiles_at_start(release)]
    working = next((release for release in releases if verdict(findings(release)) in will_do), None)
    return Number(on_site.set_up(site, Combination(working)).tensorflow) if working else default


def _oldest_for(request: Request) -> Number:
    if request.script and request.script.needs_keras_3 and not request.task.uses:
        return tables.FIRST_WITH_KERAS_3
    return distributing.FIRST_RELEASE if request.task.is_shared_out else Number("0")


def _named(typed: str, request: Request, site: Site) -> Number:
    # `1.9` names the site's 1.9.0, and `2` its newest 2.x.
    wanted = Number(typed) if re.fullmatch("[0-9]", typed) else numbers.parse("tensorflow", typed)
    if listed := on_site.listed_release(site, wanted):
        return Number(listed)
    if len(wanted) > 1 and (wanted.minor in tables.builds() or request.force or not request.tensorflow):
        return wanted
    known = sorted(map(Number, site.stacks))
    nearest = min(known, key=lambda release: tables.releases_apart(wanted, release))
    listed = ", ".join(map(str, known))
    message = f"{site.title} has no TensorFlow {typed}, and hpcflow does not know that release. The site has {listed}"
    raise InputError("tensorflow", message, f"use --tensorflow {nearest}, or --force")
