"""Lets TensorFlow find the CUDA that is installed for it: several releases miss their own wheels, or XLA's tools."""

import os
import shutil
from pathlib import Path
from typing import Dict, List

from hpcflow.worker.format import records
from hpcflow.worker.probe import libraries, packages, tensorflow_build

_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


def variables(run: Path) -> Dict[str, str]:
    recipe = records.read_own_json(run / "plan.json").get("recipe") or {}
    wheels_first = any("[and-cuda]" in name for name in recipe.get("packages", ()))
    return {**_library_path(wheels_first), **_xla_flags(wheels_first)}


def _library_path(wheels_first: bool) -> Dict[str, str]:
    """In an environment that we did not fill with them, wheels may be another framework's, so they only fill gaps."""
    path: List[str] = list(filter(None, [os.environ.get("LD_LIBRARY_PATH")]))
    if wheels_first:
        added = packages.files("nvidia/*/lib")
        path = added + path
    else:
        in_wheels = libraries.in_wheels()
        build = tensorflow_build.read({}) if in_wheels else None
        found = libraries.found_by(build["binary"]) if build else in_wheels
        added = sorted({folder for name, folder in in_wheels.items() if name not in found})
        path += added
    return {"LD_LIBRARY_PATH": os.pathsep.join(path)} if added else {}


def _xla_flags(wheels_first: bool) -> Dict[str, str]:
    """Keras compiles its optimizers with XLA on a GPU, and XLA looks neither on the PATH nor in CUDA_HOME."""
    flags, nvcc = os.environ.get("XLA_FLAGS", ""), shutil.which("nvcc")
    if "xla_gpu_cuda_data_dir" in flags or (flags and not flags.lstrip().startswith("-")):  # That names a file of them.
        return {}
    wheels = packages.files("nvidia/cuda_nvcc")
    toolkits = [os.environ.get(name, "") for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX")]
    if nvcc:
        toolkits.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(nvcc))))
    for root in wheels + toolkits if wheels_first else toolkits + wheels:
        if root and os.path.isfile(os.path.join(root, _LIBDEVICE)):
            value = f'"{root}"' if " " in root else root
            return {"XLA_FLAGS": f"{flags} --xla_gpu_cuda_data_dir={value}".strip()}
    return {}
