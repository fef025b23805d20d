"""Chooses one of the site's TensorFlow stacks."""

from packaging.version import InvalidVersion, Version

from hpcflow.findings import InputError
from hpcflow.sites.schema import Site


def choose_tensorflow(typed: str | None, site: Site) -> str:
    """`1.9` names 1.9.0, and `2` the newest 2.x."""
    if typed is None:
        return site.defaults.tensorflow
    listed = sorted(site.stacks, key=Version)
    try:
        wanted = Version(typed).release
    except InvalidVersion:
        wanted = Version(site.defaults.tensorflow).release
    else:
        if matching := [name for name in listed if (*Version(name).release, 0)[: len(wanted)] == wanted]:
            return matching[-1]

    def distance(name: str) -> list[int]:
        return [abs(one - other) for one, other in zip(Version(name).release, wanted, strict=False)]

    raise InputError(
        "tensorflow",
        f"{site.title} has no TensorFlow {typed}; it has {', '.join(listed)}",
        f"use --tensorflow {min(reversed(listed), key=distance)}",
    )
