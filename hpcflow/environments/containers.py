"""Which container a job runs in, and under what."""

import os
import re
from typing import Literal

from pydantic import BaseModel, ConfigDict

from hpcflow.findings import InputError
from hpcflow.sites.schema import Site

_REFERENCE = re.compile(r"((docker|oras|library|shub)://)?\w[\w.:/@+-]*", re.ASCII)


class Container(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    image: str
    runtime: Literal["apptainer", "docker", "none"]  # none: the job is started inside the image already
    options: tuple[str, ...] = ()

    @property
    def is_file(self) -> bool:
        return is_file(self.image)


def is_file(image: str) -> bool:
    return image.startswith(("/", ".", "~")) or ("://" not in image and image.lower().endswith((".sif", ".simg")))


def anchored(image: str) -> str:
    if (is_file(image) or os.path.exists(image)) and not image.startswith("~"):
        return os.path.abspath(image)
    if not (image.startswith("~") or _REFERENCE.fullmatch(image)):
        raise InputError("image", f"{image!r} is neither a file nor an image's name", "give one such as org/name:tag")
    return image


def container_for(image: str, site: Site, gpus: bool) -> Container:
    runtime = "apptainer" if is_file(image) else site.containers.runtime
    own = site.containers.options if runtime == site.containers.runtime else ()
    nvidia = gpus and site.accelerator.cuda
    if runtime == "apptainer":
        source = image if is_file(image) or "://" in image else f"docker://{image}"
        return Container(image=source, runtime=runtime, options=(*own, "--nv") if nvidia else own)
    devices = ["--gpus", "all"] if nvidia and runtime == "docker" else []
    return Container(image=image.removeprefix("docker://"), runtime=runtime, options=(*own, *devices))
