"""How the installed TensorFlow was built, read from its files."""

import contextlib
import glob
import os
import re
from typing import Any, Dict, Optional

from hpcflow.worker.probe import elf, packages


def read(versions: Dict[str, str]) -> Optional[Dict[str, Any]]:
    # From 1.15 to 2.1, `tensorflow` is only a front for `tensorflow_core`.
    binaries = packages.files("tensorflow*/python/_pywrap_tensorflow*.so")
    folders = [os.path.dirname(os.path.dirname(path)) for path in binaries]
    folder = next((path for path in folders if os.path.basename(path) in ("tensorflow", "tensorflow_core")), None)
    if folder is None:
        return None
    names = [
        name for name in versions if re.fullmatch(r"(tensorflow|tf-nightly)(-cpu|-gpu|-rocm|-intel|-aarch64)?", name)
    ]
    return dict(describe(folder), packages=names, version=versions[names[0]] if names else _version_in_headers(folder))


def describe(folder: str) -> Dict[str, Any]:
    """`folder` is the package's own, installed or merely unpacked."""
    info = _text(folder, "python/platform/build_info.py")
    # The version numbers in build_info.py cannot be trusted, and 2.22 has none.
    header = _text(folder, "include/external/local_config_cuda/cuda/cuda/cuda_config.h")
    header = header or _text(folder, "include/third_party/gpus/cuda/cuda_config.h")
    defined = dict(re.findall(r'#define TF_(\w+)_VERSION "([\d.]+)"', header))
    cudnn = re.findall(
        r"#define CUDNN_M(?:AJ|IN)OR (\d+)", _text(folder, "include/third_party/gpus/cudnn/include/cudnn_version.h")
    )

    paths = [_first(folder, name) for name in ("libtensorflow_framework.so*", "python/_pywrap_tensorflow*.so")]
    paths[1] = _first(folder, "python/_pywrap_tensorflow_internal.so") or paths[1]
    binaries = [library for library in (elf.read(path, symbols=True) for path in paths if path) if library]
    linked = sorted({name for library in binaries for name in library.needed if name.startswith("libcu")})
    loaders = {name for library in binaries for name in re.findall(rb"Get(Cu[A-Za-z]+)DsoHandle", library.symbol_names)}
    says = re.search(r"is_cuda_build'?\s*[,=:]\s*(True|False)", info)
    numbered = re.search(r"#define TF_CUDA_COMPUTE_CAPABILITIES ([\d, ]+)", header)
    return {
        "folder": folder,
        "binary": paths[0] or paths[1],
        "cuda_build": says.group(1) == "True" if says else bool(linked),
        "cuda": defined.get("CUDA"),
        "cudnn": ".".join(cudnn) or defined.get("CUDNN"),
        "suffixes": {name.lower(): suffix for name, suffix in defined.items()},
        "linked": linked,
        "loaders": sorted(name.decode().lower().replace("cudaruntime", "cudart") for name in loaders),
        "gpu_code": re.findall(r"'((?:sm|compute)_\w+)'", info),
        "gpu_numbers": re.findall(r"\d+", numbered.group(1)) if numbered else [],
    }


def _version_in_headers(folder: str) -> Optional[str]:
    header = _text(folder, "include/tensorflow/core/public/version.h")
    return ".".join(re.findall(r"#define TF_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)", header)) or None


def _first(folder: str, pattern: str) -> Optional[str]:
    return min(glob.glob(os.path.join(glob.escape(folder), pattern)), default=None)


def _text(folder: str, name: str) -> str:
    with contextlib.suppress(OSError), open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
        return file.read(2**20)
    return ""
