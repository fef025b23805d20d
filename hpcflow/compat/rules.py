"""The rules: each is a small function from a Combination to findings. solver.py supplies the errors' fixes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from hpcflow.compat import tables
from hpcflow.compat.combination import Combination
from hpcflow.compat.numbers import Number
from hpcflow.compat.tables import Toolkit, span
from hpcflow.findings import Finding, error, note, warning

Findings = Iterator[Finding]
_NEWER_TABLES = "upgrade hpcflow, or try it with: hpcflow check-cuda --cluster NAME --probe"
WHEELS_ON_THE_PATH = (
    "export LD_LIBRARY_PATH=$(python -c 'import glob, nvidia; "
    """print(*glob.glob(nvidia.__path__[0] + "/*/lib"), sep=":")'):$LD_LIBRARY_PATH"""
)


class Doubt(Finding):
    """A warning that makes the answer "cannot tell"."""


def doubt(part: str, message: str, fix: str | None = None) -> Doubt:
    return Doubt(part, "warning", message, fix)


def verdict(findings: Iterable[Finding]) -> bool | None:
    found = list(findings)
    if any(finding.severity == "error" for finding in found):
        return False
    return None if any(isinstance(finding, Doubt) for finding in found) else True


def judge(combination: Combination) -> list[Finding]:
    # Nothing else matters to a package that has no GPU code.
    rules = _ALWAYS if combination.package in ("cpu", "stub") else (*_ALWAYS, *_FOR_GPUS)
    findings = [finding for rule in rules for finding in rule(combination)]
    return _of_a_nightly(combination, findings) if combination.nightly else findings


def _of_a_nightly(c: Combination, findings: list[Finding]) -> list[Finding]:
    """It lies between two releases, so only what is wrong with both is sure to be wrong with it."""
    before = [release for release in tables.builds() if c.tensorflow and release < c.tensorflow.minor]
    if before and not c.installed_build:
        wrong = {f.part for f in judge(replace(c, tensorflow=before[-1], nightly=False)) if f.severity == "error"}
        findings = [f if f.severity != "error" or f.part in wrong else doubt(f.part, f.message) for f in findings]
    message = f"this {_name(c)} is a nightly build, and hpcflow's tables describe only releases"
    return [*findings, doubt("cuda", message, "use a release, or try it with: hpcflow check-cuda --probe")]


def _name(c: Combination) -> str:
    return f"{c.own_build.by}'s TensorFlow {c.tensorflow}" if c.own_build else f"TensorFlow {c.tensorflow}"


def _release_is_known(c: Combination) -> Findings:
    if c.tensorflow and not c.own_build and c.tensorflow.minor not in tables.builds():
        known = f"{min(tables.builds())} to {max(tables.builds())}"
        yield doubt("cuda", f"{_name(c)} is not in hpcflow's tables, which cover {known}", _NEWER_TABLES)


def _package_has_gpu_code(c: Combination) -> Findings:
    if c.package == "cpu":
        yield error("cuda", f"this {_name(c)} is a CPU-only build, and never uses a GPU", code="package-without-gpu")
    elif c.package == "stub":
        yield error(
            "cuda",
            f"from {tables.FIRST_WITH_STUB}, the package tensorflow-gpu is an empty stub",
            code="package-without-gpu",
        )
    elif c.package == "and-cuda" and not _brings_cuda(c):
        yield error(
            "cuda", f"{_name(c)} has no [and-cuda] extra, so pip installs no CUDA library with it", code="extra-missing"
        )


def _python_has_a_wheel(c: Combination) -> Findings:
    if c.python and c.own_build and c.python.minor != c.own_build.python.minor:
        yield error(
            "python", f"{_name(c)} is built for Python {c.own_build.python}, not {c.python}", code="python-mismatch"
        )
    if c.python and c.build and c.build.pythons and c.python.minor not in c.build.pythons:
        yield error(
            "python",
            f"{_name(c)} has wheels for Python {span(c.build.pythons)}, not for {c.python.minor}",
            code="python-mismatch",
        )


def _extra_installs(c: Combination) -> Findings:
    if c.package == "and-cuda" and c.tensorflow and c.tensorflow.minor == (2, 14) and c.python and c.python >= (3, 11):
        message = f"{_name(c)}'s [and-cuda] needs TensorRT 8.5.3.1, which has no wheel for Python {c.python.minor}"
        yield error("python", message, code="python-mismatch")


def _finds_its_wheels(c: Combination) -> Findings:
    fault = tables.wheel_fault(c.tensorflow) if c.tensorflow and c.package == "and-cuda" else None
    if not fault:
        return
    message = f"{_name(c)} does not find {fault['misses']} among its own CUDA wheels"
    if c.sets_library_path:
        yield warning("cuda", f"{message}, unless they are on LD_LIBRARY_PATH. hpcflow's jobs put them there")
    else:
        fix = f"use TensorFlow {fault['instead']}, or: {WHEELS_ON_THE_PATH}"
        yield error("cuda", f"{message}, so {consequence(c)}", fix, code="library-missing")


def _has_a_wheel_for_the_processor(c: Combination) -> Findings:
    if c.gpu and c.gpu.on_arm and c.tensorflow and not (c.own_build or c.installed_build):
        message = f"the {c.gpu.name} comes with an Arm processor, and TensorFlow's wheels for Arm have no GPU code"
        yield error("gpu", message, "use NVIDIA's TensorFlow container (--image), or the site's own build", code="arm")


def _horovod_fits(c: Combination) -> Findings:
    if not c.horovod:
        return
    if c.horovod > tables.newest_horovod():
        yield doubt("horovod", f"Horovod {c.horovod} is newer than hpcflow's tables", _NEWER_TABLES)
        return
    if c.keras and c.keras[0] >= 3:
        yield error("horovod", f"no Horovod release supports Keras {c.keras}", code="horovod-mismatch")
    if c.python and c.python < (3, 6) and c.horovod >= (0, 20):
        yield error(
            "horovod", f"Horovod {c.horovod} needs Python 3.6 or newer, not {c.python}", code="horovod-mismatch"
        )
    if not c.tensorflow:
        return
    row = tables.horovod_row(c.tensorflow)
    if not row["oldest"]:
        if c.tensorflow >= tables.FIRST_WITH_KERAS_3:
            yield doubt("horovod", f"it is not known whether Horovod compiles on {_name(c)}", _NEWER_TABLES)
        else:
            yield error("horovod", f"Horovod cannot train on {_name(c)}: {row['remark']}", code="horovod-mismatch")
    elif not (_at_least(c.horovod, Number(row["oldest"])) and c.horovod <= Number(row["newest"])):
        bound = f"{row['newest']} or older" if c.horovod > Number(row["newest"]) else f"{row['oldest']} or newer"
        yield error(
            "horovod", f"{_name(c)} needs Horovod {bound}, not {c.horovod}: {row['remark']}", code="horovod-mismatch"
        )
    elif not _at_least(c.horovod, Number(row["advised"])):
        yield warning("horovod", f"Horovod {c.horovod} is old for {_name(c)}: {row['remark']}", f"use {row['advised']}")
    elif c.tensorflow >= tables.FIRST_WITH_KERAS_3:
        yield from _horovod_has_keras_2(c, c.tensorflow.minor, row["remark"])


def _horovod_has_keras_2(c: Combination, release: Number, remark: str) -> Findings:
    message = f"Horovod {c.horovod} is older than {_name(c)}: {remark}"
    if not c.keras:
        yield warning(
            "horovod", message, "let hpcflow build the environment. It applies the patches and installs tf-keras"
        )
    elif c.keras[0] < 3 and c.keras.minor != release:
        yield error("horovod", f"{_name(c)} needs tf-keras {release}, not Keras {c.keras}", code="horovod-mismatch")
    elif c.keras[0] < 3:
        yield note("horovod", message)


def _at_least(given: Number, needed: Number) -> bool:
    """As far as `given` is spelt out: 470 is at least 450.80.02, and so may 450 be."""
    return given >= needed[: len(given)]


def _brings_cuda(c: Combination) -> bool:
    if c.own_build:
        return c.own_build.brings_cuda
    return c.package == "and-cuda" and c.tensorflow is not None and c.tensorflow >= tables.FIRST_WITH_EXTRA


def _toolkit_is_known(c: Combination) -> Findings:
    if not c.cuda or _brings_cuda(c):
        return
    if len(c.cuda) == 1:
        yield note("cuda", f"hpcflow reads CUDA {c.cuda} as {c.cuda.minor}")
    if c.cuda.minor < min(tables.toolkits()):
        yield error("cuda", f"CUDA {c.cuda} is too old for every TensorFlow from 1.0 on", code="cuda-mismatch")
    elif not tables.toolkit(c.cuda):
        yield doubt("cuda", f"CUDA {c.cuda} is not in hpcflow's tables", _NEWER_TABLES)
    elif c.cuda.minor not in tables.toolkits():
        message = (
            f"no CUDA toolkit {c.cuda.minor} is known. nvidia-smi shows only the newest CUDA that the driver could run"
        )
        yield note("cuda", message, "see the installed toolkit with: nvcc --version")


def _toolkit_has_the_libraries(c: Combination) -> Findings:
    kit = tables.toolkit(c.cuda) if c.cuda else None
    if not (kit and c.build) or _brings_cuda(c):
        return
    if missing := tables.lacking(c.build, kit):
        fitting = tables.span_of_toolkits(c.build)
        yield error(
            "cuda",
            f"{_name(c)} needs CUDA {fitting}: it loads {missing[0]}, which CUDA {c.cuda} lacks, so {consequence(c)}",
            code="cuda-mismatch",
        )
    elif kit.release < c.build.cuda:
        message = (
            f"{_name(c)} was built on CUDA {c.build.cuda}. CUDA {c.cuda} has the right libraries, but may lack symbols"
        )
        yield warning("cuda", message, f"prefer CUDA {c.build.cuda}")


def consequence(c: Combination) -> str:
    late = c.tensorflow is not None and c.tensorflow >= tables.FIRST_TO_LOAD_LATE
    return "it would train on the CPU" if late else "it would fail at import"


def _own_libraries_win(c: Combination) -> Findings:
    if _brings_cuda(c) and c.own_build:
        yield note("cuda", f"{_name(c)} comes from conda, and brings its own CUDA and cuDNN")
    elif _brings_cuda(c) and (c.cuda or c.cudnn):
        message = (
            "tensorflow[and-cuda] brings its own CUDA and cuDNN. Other copies on the library path may cause conflicts"
        )
        yield warning("cuda", message, "load no CUDA or cuDNN module")


def _site_vouches_for_toolkit(c: Combination) -> Findings:
    own = c.own_build
    if not (own and c.cuda) or own.brings_cuda or (own.cuda and c.cuda.minor == own.cuda.minor):
        return
    documented, kit = tables.toolkit(own.cuda) if own.cuda else None, tables.toolkit(c.cuda)
    if own.oldest_cuda and c.cuda.minor >= own.oldest_cuda.minor:
        message = f"{own.by} says that its TensorFlow {c.tensorflow} works with CUDA {own.oldest_cuda} or later"
        yield warning("cuda", f"{message}, but its examples use only {own.cuda}", f"prefer CUDA {own.cuda}")
    elif own.oldest_cuda:
        yield error("cuda", f"{_name(c)} needs CUDA {own.oldest_cuda} or later, not {c.cuda}", code="cuda-mismatch")
    elif not documented:
        yield doubt("cuda", f"it is not known which CUDA {_name(c)} was built on", "give `cuda` in the site file")
    elif kit and kit.libraries != documented.libraries:
        yield error(
            "cuda",
            f"{_name(c)} was built for CUDA {own.cuda}, and the libraries of CUDA {c.cuda} have different names",
            code="cuda-mismatch",
        )


def _cudnn_is_new_enough(c: Combination) -> Findings:
    if not c.cudnn or _brings_cuda(c) or not c.tensorflow:
        return
    needed = c.build.cudnn if c.build else c.own_build and c.own_build.cudnn
    if not needed:
        if c.own_build:
            yield doubt(
                "cudnn", f"it is not known which cuDNN {_name(c)} was built on", "give `cudnn` in the site file"
            )
        return
    exact = c.tensorflow < tables.FIRST_TO_TAKE_NEWER_CUDNN
    wanted = f"exactly {needed}" if exact else f"{needed} or a later {needed[0]}.x"
    if c.cudnn[0] > max(needed[0], *(build.cudnn[0] for build in tables.builds().values())):
        yield doubt(
            "cudnn", f"cuDNN {c.cudnn} is newer than hpcflow's tables. {_name(c)} needs {wanted}", _NEWER_TABLES
        )
    elif c.cudnn[0] != needed[0]:
        message = f"{_name(c)} needs cuDNN {wanted}: it loads libcudnn.so.{needed[0]}, which cuDNN {c.cudnn} lacks"
        yield error("cudnn", f"{message}, so {consequence(c)}", code="cudnn-mismatch")
    elif len(c.cudnn) == 1:
        if needed.minor[1] or (exact and needed[0] == 7):
            yield warning("cudnn", f"{_name(c)} needs cuDNN {wanted}", "give the minor version to be sure")
    elif c.cudnn.minor < needed.minor or (exact and c.cudnn.minor != needed.minor):
        yield error(
            "cudnn",
            f"{_name(c)} needs cuDNN {wanted}, and would refuse {c.cudnn} at its first convolution",
            code="cudnn-too-old",
        )


def _cudnn_keeps_the_gpu(c: Combination) -> Findings:
    if not (c.gpu and c.gpu.capability and c.gpu.capability < tables.OLDEST_GPU_OF_NEW_CUDNN):
        return
    newest = takes_any_cudnn(c) and not c.cudnn and tables.CUDNN_PIN not in c.pins
    if newest or (c.cudnn and c.cudnn >= tables.CUDNN_DROPS_OLD_GPUS):
        which = f"cuDNN {c.cudnn}" if c.cudnn else f"the cuDNN that pip installs for {_name(c)}"
        message = f"{which} has no code for {c.gpu}, so every convolution would fail"
        yield error("cudnn", message, f"pip install '{tables.CUDNN_PIN}'" if newest else None, code="cudnn-too-new")


def takes_any_cudnn(c: Combination) -> bool:
    return c.package == "and-cuda" and c.tensorflow is not None and c.tensorflow >= tables.FIRST_WITH_ANY_CUDNN


def _toolkit_in_use(c: Combination) -> Toolkit | None:
    """A toolkit that does not fit has to go, so the driver is held against the one that would replace it."""
    kit = tables.toolkit(c.cuda) if c.cuda and not _brings_cuda(c) else None
    if c.build and (kit is None or tables.lacking(c.build, kit)):
        return tables.toolkit(c.build.cuda)
    return kit or (tables.toolkit(c.own_build.cuda) if c.own_build and c.own_build.cuda else None)


def _driver_runs_toolkit(c: Combination) -> Findings:
    kit = _toolkit_in_use(c)
    if not (c.driver and kit):
        return
    if not _at_least(c.driver, kit.oldest_driver):
        yield error(
            "driver",
            f"CUDA {kit.release} needs driver {kit.oldest_driver} or newer, not {c.driver}",
            code="driver-too-old",
        )
    elif c.driver < kit.oldest_driver:
        yield warning(
            "driver",
            f"CUDA {kit.release} needs driver {kit.oldest_driver}",
            "give the driver's full version to be sure",
        )
    elif kit.shipped_driver and not _at_least(c.driver, kit.shipped_driver):
        message = f"driver {c.driver} supports CUDA {kit.release} only partly: it cannot compile that toolkit's PTX"
        yield warning("driver", message, f"if kernels fail to load, ask for driver {kit.shipped_driver} or newer")


def _gpu_is_known(c: Combination) -> Findings:
    if c.gpu and not c.gpu.runs_cuda:
        yield error("gpu", f"the {c.gpu.name} is not an NVIDIA GPU, and does not run CUDA", code="gpu-not-nvidia")
    elif c.gpu and not c.gpu.capability:
        yield doubt(
            "gpu", f"{c.gpu.name!r} is not in hpcflow's tables", "give its compute capability, such as --gpu 8.6"
        )
    elif c.gpu and c.gpu.capability and c.gpu.capability > max(kit.newest_gpu for kit in tables.toolkits().values()):
        yield doubt("gpu", f"{c.gpu} is newer than hpcflow's tables", _NEWER_TABLES)


def _gpu_has_code(c: Combination) -> Findings:
    kit, capability = _toolkit_in_use(c), c.gpu and c.gpu.capability
    if not (capability and kit and c.tensorflow and (c.build or c.own_build)) or any(_gpu_is_known(c)):
        return
    if c.build:
        if any(code[0] == capability[0] and code <= capability for code in c.build.native):
            return
        built_on, usable = c.build.cuda, any(code <= capability for code in c.build.ptx)
        oldest = min(c.build.native + c.build.ptx, default=None)
        if oldest is None:
            yield doubt("gpu", f"it is not known which GPUs this {_name(c)} was built for", _NEWER_TABLES)
            return
    elif kit.oldest_gpu <= capability < (kit.newest_gpu[0] + 1,):
        return
    else:
        built_on, usable, oldest = kit.release, capability >= kit.oldest_gpu, kit.oldest_gpu
    if not usable:
        yield error(
            "gpu",
            f"{_name(c)} has no code that {c.gpu} can run. It needs compute capability {oldest} or newer",
            code="gpu-too-old",
        )
        return
    for row in tables.rows("gpu_exceptions"):
        given = {"capability": capability, "cuda": built_on, "tensorflow": c.tensorflow}
        if all(number.matches(row[column]) for column, number in given.items()):
            message = f"{c.gpu} is too new for {_name(c)}: {row['reason']}"
            yield error("gpu", message, code="gpu-too-new") if row["verdict"] == "no" else doubt("gpu", message)
            return
    message = (
        f"{_name(c)} has no machine code for {c.gpu}, so the driver spends minutes compiling code when a job starts"
    )
    fix = "set CUDA_CACHE_MAXSIZE=2147483648 to keep the compiled code. hpcflow's jobs already do this"
    yield Finding("gpu", "warning", message, fix, code="no-machine-code")


_ALWAYS: tuple[Callable[[Combination], Findings], ...] = (_package_has_gpu_code, _python_has_a_wheel, _horovod_fits)
_FOR_GPUS: tuple[Callable[[Combination], Findings], ...] = (
    _release_is_known,
    _extra_installs,
    _finds_its_wheels,
    _has_a_wheel_for_the_processor,
    _toolkit_is_known,
    _toolkit_has_the_libraries,
    _site_vouches_for_toolkit,
    _own_libraries_win,
    _cudnn_is_new_enough,
    _cudnn_keeps_the_gpu,
    _driver_runs_toolkit,
    _gpu_is_known,
    _gpu_has_code,
)
