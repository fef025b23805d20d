"""Which container a job runs in, and under what."""

import os
import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from hpcflow.findings import InputError
from hpcflow.sites.schema import Site

_REFERENCE = re.compile(r"((docker|oras|library|shub)://)?\w[\w.:/@+-]*", re.ASCII)
# Docker's options that work only where the hardware is, and those of them that give a job its cards.
FOR_HARDWARE = r"--(runtime|gpus|device[\w-]*)=.*"
_FOR_CARDS = r"--runtime=(habana|nvidia)|--gpus=.*"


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
        raise InputError(
            "image",
            f"{image!r} is neither a file nor an image's name",
            "use a file's path, or a name like org/name:tag",
        )
    return image


def grouped(options: Sequence[str]) -> list[list[str]]:
    """Each option with the words that follow it."""
    groups: list[list[str]] = []
    for word in options:
        if (word.startswith("-") and word != "-1") or not groups:
            groups.append([])
        groups[-1].append(word)
    return groups


def parted(options: Sequence[str], pattern: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The words of the options that match as --NAME=VALUE, whether they are one word or two, and all the others."""
    groups = grouped(options)
    matching = [group for group in groups if re.fullmatch(pattern, "=".join(group))]
    others = [group for group in groups if group not in matching]
    return tuple(word for group in matching for word in group), tuple(word for group in others for word in group)


def container_for(image: str, site: Site, gpus: bool) -> Container:
    runtime = "apptainer" if is_file(image) else site.containers.runtime
    own = site.containers.options if runtime == site.containers.runtime else ()
    nvidia = gpus and site.accelerator.cuda
    if runtime == "apptainer":
        source = image if is_file(image) or "://" in image else f"docker://{image}"
        return Container(image=source, runtime=runtime, options=(*own, "--nv") if nvidia else own)
    if not gpus:
        own = parted(own, _FOR_CARDS)[1]
    devices = ["--gpus", "all"] if nvidia and runtime == "docker" else []
    return Container(image=image.removeprefix("docker://"), runtime=runtime, options=(*own, *devices))
