"""Real compilers, MPIs and CUDA behind a site's module names: conda-forge's builds, and NVIDIA's wheels."""

import contextlib
import re
import shutil
from pathlib import Path

from hpcflow.compat import recipes, tables
from hpcflow.compat.numbers import Number
from hpcflow.compat.on_site import version_of
from hpcflow.findings import HpcflowError
from hpcflow.sandbox import installs
from hpcflow.sandbox.installs import Software
from hpcflow.sites.schema import Site

_SYSTEMS_COMPILERS = {"MPICH_CC": "gcc", "MPICH_CXX": "g++", "OMPI_CC": "gcc", "OMPI_CXX": "g++"}
_BESIDE_NVCC = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-driver-dev")
_CUDA_OF_WHEELS = Number("12.2")  # for a module that has its own TensorFlow, and names no CUDA


def suits(site: Site) -> bool:
    """Whether NVIDIA has wheels for the CUDA of its default stack."""
    has_gpus = site.accelerator.cuda and any(node.gpus for node in site.node_types.values())
    return has_gpus and Number(site.defaults.tensorflow) >= tables.FIRST_WITH_EXTRA


def behind_modules(site: Site) -> dict[str, Software]:
    """Without those that cannot be had."""
    found = {name: software for name in site.all_modules if (software := _by_name(name))}
    release, stack = site.defaults.tensorflow, site.stacks[site.defaults.tensorflow]
    for name in stack.cuda_modules:
        wheels = {path.name: path for path in _nvidia(gpu_tensorflow(release, stack.python)).iterdir()}
        own = [kind for kind in ("cudnn", "nccl") if version_of(name, kind)]
        software = found.setdefault(name, Software(origin="NVIDIA's wheel"))
        software.libraries += [wheels[kind] / "lib" for kind in own or sorted(set(wheels) - {"cudnn", "nccl"})]
        software.variables |= {"NCCL_HOME": str(wheels["nccl"])} if own == ["nccl"] else {}
    return found


def gpu_tensorflow(release: str, python: str) -> Path:
    """A virtual environment with the GPU wheel and NVIDIA's libraries."""

    def build(path: Path) -> None:
        installs.uv("venv", "--no-project", "--python", installs.interpreter(python), path)
        # The first releases with the extra ask for a TensorRT that PyPI does not have.
        (path / "left-out").write_text(
            "".join(f"tensorrt{end}; python_version < '3'\n" for end in ("", "-libs", "-bindings"))
        )
        wanted = recipes.tensorflow_requirements(release, gpus=True, own_cuda=True)
        installs.uv(*recipes.uv_install(python), "--python", path, "--overrides", path / "left-out", *wanted)

    return installs.once(f"python{python}-tensorflow{release}-gpu", build)


def own_tensorflow(release: str, python: str, cuda: str | None) -> Software:
    """A module with a site's own TensorFlow, which loads its CUDA and NCCL too."""
    path, toolkit = gpu_tensorflow(release, python), _nvcc(Number(cuda) if cuda else _CUDA_OF_WHEELS)
    variables = {"NCCL_HOME": str(_nvidia(path) / "nccl")}
    variables |= {"HOROVOD_CUDA_HOME": toolkit.variables["CUDA_HOME"]} if toolkit else {}
    return Software(path / "bin", variables, origin=f"PyPI's GPU TensorFlow {release}, without Horovod")


def wheelhouse(release: str, python: str) -> Path:
    def build(path: Path) -> None:
        installs.uv("venv", "--no-project", "--seed", "--python", installs.interpreter(python), path)
        wanted = [f"tensorflow=={release}", *recipes.pins(release), *recipes.row("python", python)["tools"], "pip"]
        installs.run(path / "bin/python", "-m", "pip", "download", "--dest", path / "wheels", *wanted)

    return installs.once(f"python{python}-tensorflow{release}-wheelhouse", build) / "wheels"


def _nvidia(environment: Path) -> Path:
    return next(environment.glob("lib/python*/site-packages/nvidia"))


def _by_name(module: str) -> Software | None:
    if cuda := version_of(module, "cuda"):
        return _nvcc(cuda)
    named = re.search(r"(?i)(?:^|/)(gcc|mvapich|openmpi|cmake)(?:/(\d+(?:\.\d+)*)|$)", module)
    if not named:
        return None
    kind, numbers = named[1].lower(), (named[2] or "").split(".")
    package = "gxx" if kind == "gcc" else kind
    wanted = [f"{package}={'.'.join(numbers[:count])}" for count in (3, 2, 1) if numbers[0]]
    software = _from_conda(*dict.fromkeys(wanted), "cmake<4" if kind == "cmake" else package)
    if software and software.bin and kind != "cmake":
        software.libraries.append(software.bin.with_name("lib"))
        software.variables |= {} if kind == "gcc" else _SYSTEMS_COMPILERS
    return software


def _nvcc(cuda: Number) -> Software | None:
    software = _from_conda(f"cuda-nvcc-impl={cuda.minor}", beside=(*_BESIDE_NVCC[1:], f"cuda-version={cuda.minor}"))
    if software and software.bin:
        root = software.bin.parent
        for name, target in {"include": "include", "lib64": "lib"}.items():  # as in NVIDIA's own layout
            with contextlib.suppress(FileExistsError):
                (root / name).symlink_to(f"targets/x86_64-linux/{target}")
        software.variables["CUDA_HOME"] = str(root)
    return software


def _from_conda(*wanted: str, beside: tuple[str, ...] = ()) -> Software | None:
    """The first that conda-forge has."""
    micromamba = shutil.which("micromamba")
    if not micromamba:
        return None

    def build(path: Path) -> None:
        for one in wanted:
            with contextlib.suppress(HpcflowError):
                return installs.run(micromamba, "create", "-qy", "-p", path, "-c", "conda-forge", one, *beside)
        raise HpcflowError("sandbox", f"conda-forge has no {wanted[0]}", "check the network")

    try:
        path = installs.once(re.sub(r"[^\w.]+", "-", wanted[0]), build)
    except HpcflowError:
        return None
    package = re.split("[=<]", wanted[0])[0]
    version = next(path.glob(f"conda-meta/{package}-[0-9]*.json")).name.removeprefix(f"{package}-").partition("-")[0]
    return Software(path / "bin", origin=f"conda-forge's {package} {version}")
