"""The tables in data/, as values. docs/reference/compatibility.md is made from them, and names their sources."""

import csv
import functools
from dataclasses import dataclass
from pathlib import Path

from hpcflow.compat.numbers import Number

DATA = Path(__file__).with_name("data")
FIRST_WITH_EXTRA = Number("2.14")  # tensorflow[and-cuda]
FIRST_WITH_ONE_PACKAGE = Number("2.1")  # before it, the GPU build is tensorflow-gpu
FIRST_WITH_STUB = Number("2.12")  # from it, tensorflow-gpu only says to switch
FIRST_TO_LOAD_LATE = Number("1.14")  # before it, a missing library fails the import
FIRST_TO_TAKE_NEWER_CUDNN = Number("1.8")
FIRST_TO_NEED_PTXAS = Number("2.11")  # whose optimizers use XLA (unverified)
FIRST_WITH_ANY_CUDNN = Number("2.20")  # Its extra takes the newest cuDNN 9 that there is.
FIRST_TO_NEED_NVML = Number("2.21")
FIRST_WITH_KERAS_3 = Number("2.16")
# From this cuDNN on, there is no code for GPUs below this compute capability.
CUDNN_DROPS_OLD_GPUS, OLDEST_GPU_OF_NEW_CUDNN = Number("9.11"), Number("7.5")
CUDNN_PIN = f"nvidia-cudnn-cu12<{CUDNN_DROPS_OLD_GPUS}"


@dataclass(frozen=True)
class Build:
    """What one TensorFlow binary asks of its surroundings."""

    release: Number
    pythons: tuple[Number, ...]
    cuda: Number
    cudnn: Number
    libraries: tuple[str, ...]
    native: tuple[Number, ...]  # the compute capabilities that it has machine code for
    ptx: tuple[Number, ...]  # and those from which the driver can compile


@dataclass(frozen=True)
class Toolkit:
    release: Number
    oldest_driver: Number
    shipped_driver: Number | None
    oldest_gpu: Number
    newest_gpu: Number
    newest_gcc: int  # that its nvcc takes
    libraries: tuple[str, ...]


@functools.cache
def rows(table: str) -> list[dict[str, str]]:
    with (DATA / f"{table}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def capabilities(gpu_code: list[str], kind: str) -> tuple[Number, ...]:
    """`sm_86` -> 8.6"""
    codes = [code.removeprefix(f"{kind}_").rstrip("af") for code in gpu_code if code.startswith(f"{kind}_")]
    return tuple(Number(f"{code[:-1]}.{code[-1]}") for code in codes if code.isdecimal() and len(code) > 1)


def _library_names(cell: str) -> tuple[str, ...]:
    """`cudart.11.0` -> libcudart.so.11.0"""
    return tuple("lib" + short.replace(".", ".so.", 1) for short in cell.split())


@functools.cache
def builds() -> dict[Number, Build]:
    """The official Linux wheels, oldest first."""
    return {
        Number(row["release"]): Build(
            release=Number(row["release"]),
            pythons=tuple(map(Number, row["pythons"].split())),
            cuda=Number(row["cuda"]),
            cudnn=Number(row["cudnn"]),
            libraries=_library_names(row["libraries"]),
            native=capabilities(row["gpu_code"].split(), "sm"),
            ptx=capabilities(row["gpu_code"].split(), "compute"),
        )
        for row in rows("tensorflow")
    }


@functools.cache
def toolkits() -> dict[Number, Toolkit]:
    return {
        Number(row["release"]): Toolkit(
            release=Number(row["release"]),
            oldest_driver=Number(row["oldest_driver"]),
            shipped_driver=Number(row["shipped_driver"]) if row["shipped_driver"] else None,
            oldest_gpu=Number(row["oldest_gpu"]),
            newest_gpu=Number(row["newest_gpu"]),
            newest_gcc=int(row["newest_gcc"]),
            libraries=_library_names(row["libraries"]),
        )
        for row in rows("cuda")
    }


def toolkit(cuda: Number) -> Toolkit | None:
    """A gap in the table, such as the 12.7 that only nvidia-smi prints, counts as the release before it."""
    if cuda.minor > max(toolkits()):
        return None
    line = [found for release, found in toolkits().items() if release[0] == cuda[0] and release <= cuda.minor]
    return line[-1] if line else None


def lacking(build: Build, kit: Toolkit) -> list[str]:
    """The libraries that a build loads and a toolkit does not have. cuDNN is no part of any toolkit."""
    return [name for name in build.libraries if name not in kit.libraries and not name.startswith("libcudnn")]


def toolkits_for(build: Build) -> list[Number]:
    return [release for release, kit in toolkits().items() if not lacking(build, kit)]


def releases_apart(one: Number, other: Number) -> float:
    """How many minor releases lie between. Of two that are equally far, the newer counts as nearer."""
    steps = sum(release < other.minor for release in builds()) - sum(release < one.minor for release in builds())
    return abs(steps - 0.25)


def wheel_fault(tensorflow: Number) -> dict[str, str] | None:
    """Of an [and-cuda] that does not find its own libraries. Without a third number, pip takes the last release."""
    faulty = (row for row in rows("wheel_faults") if str(tensorflow) in row["tensorflow"].split())
    return next(faulty, None)


def horovod_row(tensorflow: Number) -> dict[str, str]:
    return next(row for row in rows("horovod") if tensorflow.matches(row["tensorflow"]))


def newest_horovod() -> Number:
    return max(Number(row["newest"]) for row in rows("horovod") if row["newest"])


def span(numbers: list[Number] | tuple[Number, ...], among: list[Number] | None = None) -> str:
    """`2.7, 3.3 to 3.6`: neighbours, in `among` or else by their last field, are joined."""
    groups: list[list[Number]] = []
    for number in numbers:
        last = groups[-1][-1] if groups else None
        follows = last and (among.index(number) == among.index(last) + 1 if among else number == (last[0], last[1] + 1))
        if follows:
            groups[-1].append(number)
        else:
            groups.append([number])
    return ", ".join(str(group[0]) if len(group) == 1 else f"{group[0]} to {group[-1]}" for group in groups)


def span_of_toolkits(build: Build) -> str:
    return span(toolkits_for(build), list(toolkits()))
