"""A set of versions to be judged. What is None was not given, and is not judged."""

import re
from dataclasses import dataclass
from typing import Literal

from hpcflow.compat import gpus, numbers, tables
from hpcflow.compat.gpus import Gpu
from hpcflow.compat.numbers import Number
from hpcflow.compat.tables import Build

Package = Literal["gpu", "and-cuda", "cpu", "stub"]


@dataclass(frozen=True)
class OwnBuild:
    """A TensorFlow that a site or conda built, of which only the site's word is known."""

    by: str
    python: Number
    cuda: Number | None
    cudnn: Number | None
    oldest_cuda: Number | None  # from the site's "9 or later"
    brings_cuda: bool


@dataclass(frozen=True)
class Combination:
    tensorflow: Number | None = None
    package: Package = "gpu"
    cuda: Number | None = None
    cudnn: Number | None = None
    driver: Number | None = None
    gpu: Gpu | None = None
    python: Number | None = None
    horovod: Number | None = None
    keras: Number | None = None
    own_build: OwnBuild | None = None
    installed_build: Build | None = None  # read from an installation, which overrules the table
    nightly: bool = False
    #: As hpcflow's jobs have it: what is installed beside TensorFlow, and the CUDA wheels on the library path.
    pins: tuple[str, ...] = ()
    sets_library_path: bool = False

    @property
    def build(self) -> Build | None:
        if self.own_build or not self.tensorflow:
            return None
        return self.installed_build or tables.builds().get(self.tensorflow.minor)

    @property
    def requirement(self) -> str:
        """What to give pip."""
        assert self.tensorflow
        version = f"{self.tensorflow}.*" if len(self.tensorflow) == 2 else self.tensorflow
        if self.package == "and-cuda" and version == (2, 15, 0):  # Its extra wants a TensorRT that PyPI lacks.
            version = "2.15.0.post1"
        return f"{package_name(self.tensorflow, self.package)}=={version}"


def package_name(tensorflow: Number, package: Package) -> str:
    if tensorflow < tables.FIRST_WITH_ONE_PACKAGE:
        return {"cpu": "tensorflow", "and-cuda": "tensorflow[and-cuda]"}.get(package, "tensorflow-gpu")
    return "tensorflow" + {"gpu": "", "and-cuda": "[and-cuda]", "cpu": "-cpu", "stub": "-gpu"}[package]


def as_typed(typed: dict[str, str]) -> Combination:
    """From the texts of --tensorflow, --cuda and the rest."""
    given = {part: numbers.parse(part, text) for part, text in typed.items() if part != "gpu"}
    return Combination(
        tensorflow=given.get("tensorflow"),
        package=_package(typed["tensorflow"].lower(), given["tensorflow"]) if "tensorflow" in typed else "gpu",
        cuda=given.get("cuda"),
        cudnn=given.get("cudnn"),
        driver=given.get("driver"),
        gpu=gpus.identify(typed["gpu"]) if "gpu" in typed else None,
        python=given.get("python"),
        horovod=given.get("horovod"),
        keras=given.get("keras"),
        nightly=is_nightly(typed.get("tensorflow", "")),
    )


def is_nightly(text: str) -> bool:
    return bool(re.search(r"(?i)nightly|\d[._-]?dev", text))


def _package(typed: str, version: Number) -> Package:
    """A bare version means the GPU build; a requirement means the package that it names."""
    if re.search(r"and[-_ ]cuda", typed):
        return "and-cuda"
    if re.search(r"cpu|macos", typed):
        return "cpu"
    if re.search(r"tensorflow[-_]gpu", typed):
        return "stub" if version >= tables.FIRST_WITH_STUB else "gpu"
    # 1.15.0 alone came with GPU support under the plain name.
    if re.search(r"tensorflow\s*==", typed) and version < tables.FIRST_WITH_ONE_PACKAGE and version != (1, 15, 0):
        return "cpu"
    return "gpu"
