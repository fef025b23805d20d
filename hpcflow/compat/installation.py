"""What one installed TensorFlow asks for: as its files say, and where they are silent as the official wheel does."""

from typing import Any

from hpcflow.compat import tables
from hpcflow.compat.numbers import Number
from hpcflow.compat.tables import Build

DRIVER_LIBRARY = "libcuda.so.1"
_LIBRARIES = ("cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "cudnn")


def installed_build(version: Number, described: dict[str, Any]) -> Build | None:
    """`described` is from worker/probe/tensorflow_build.py."""
    official = tables.builds().get(version.minor)
    if not described["cuda"]:
        return official
    cuda = Number(described["cuda"])
    if official and official.cuda.starts_with(cuda.minor if len(cuda) > 1 else cuda):
        cuda = official.cuda
    else:  # Somebody's own build, or a release that is not in the table.
        official, cuda = None, cuda.minor
    cudnn = Number(described["cudnn"]) if described["cudnn"] else None
    if official and (cudnn is None or official.cudnn[:1] == cudnn):
        cudnn = official.cudnn
    if cudnn is None or not (libraries := _libraries(described, version, cuda, cudnn)):
        return None
    return Build(version.minor, (), cuda, cudnn, libraries, *_gpu_code(described, official))


def _libraries(described: dict[str, Any], version: Number, cuda: Number, cudnn: Number) -> tuple[str, ...]:
    if version < tables.FIRST_TO_LOAD_LATE and described["linked"]:
        return tuple(name for name in described["linked"] if name[3:].partition(".")[0] in _LIBRARIES)
    kit = tables.toolkit(cuda)
    suffixes = dict(name[3:].lower().split(".so.") for name in kit.libraries) if kit else {}
    suffixes |= described["suffixes"] | {"cudnn": str(cudnn[0])}
    suffixes["cublaslt"] = suffixes.get("cublas", "")
    # Releases differ in what they open: cuBLASLt has come, and cuRAND has gone.
    opened = described["loaders"] or [name for name in suffixes if name != "cublaslt"]
    if "cudart" not in suffixes:
        return ()
    return tuple(
        f"lib{name}.so.{suffixes[name.lower()]}"
        for name in _LIBRARIES
        if name.lower() in opened and name.lower() in suffixes
    )


def _gpu_code(described: dict[str, Any], official: Build | None) -> tuple[tuple[Number, ...], tuple[Number, ...]]:
    if code := described["gpu_code"]:
        ptx = tables.capabilities(code, "compute")
        return tables.capabilities(code, "sm") + ptx, ptx  # In a build's settings, `compute_80` asks for both kinds.
    if official:
        return official.native, official.ptx
    native = tables.capabilities([f"sm_{number}" for number in described["gpu_numbers"]], "sm")
    return native, native[-1:]
