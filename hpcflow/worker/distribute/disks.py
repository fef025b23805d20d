"""Whose a path is: this rank's alone, its node's, or everybody's."""

import functools
import os
import re
from typing import Dict, NamedTuple, Set

from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement

_OF_ONE_NODE = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "rootfs", "overlay")
# The libraries that keep caches have locks of their own. A rank that held one could not wait for the others.
_CACHES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "HF_HUB_CACHE", "MPLCONFIGDIR", "TFHUB_CACHE_DIR")
_temporary: Set[str] = set()


def lineage(path: str) -> Set[str]:
    """The path, and every folder above it."""
    above = os.path.dirname(path)
    return {path} if above == path else {path, *lineage(above)}


def claim(path: str) -> None:
    """A temporary file or folder, whose name no other rank has."""
    _temporary.add(os.path.abspath(path))


def is_temporary(path: str) -> bool:
    return not _temporary.isdisjoint(lineage(path))


def is_left_alone(path: str) -> bool:
    is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
    return is_device or is_temporary(path) or not _exempt().isdisjoint(lineage(path))


@functools.lru_cache(maxsize=None)
def _exempt() -> Set[str]:
    run = records.run_folder()
    ours = [records.output_folder().parent, run / "checkpoints", run / "notices"]
    caches = [os.path.expanduser("~/.cache"), os.path.expanduser("~/.config"), *map(os.environ.get, _CACHES)]
    above_the_work = lineage(os.getcwd())
    folders = {
        os.path.abspath(str(folder)) for folder in [*ours, *caches, "/proc", "/sys", "/tmp/tfhub_modules"] if folder
    }
    return folders - above_the_work


def host_of(path: str) -> str:
    """This node's name if the path is on a disk of its own. Otherwise empty."""
    if "://" in path:
        return ""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    device = os.lstat(os.path.realpath(path) if os.path.exists(path) else path).st_dev
    if _mounts().kinds.get(f"{os.major(device)}:{os.minor(device)}") not in _OF_ONE_NODE:
        return ""
    run = str(records.run_folder())
    # A node's private /tmp may be a folder of the run folder's disk, as in the sandbox.
    is_apart = device != os.stat(run).st_dev or _mount_point(path) == "/tmp" != _mount_point(run)
    return placement.host() if is_apart else ""


def _mount_point(path: str) -> str:
    return max(lineage(os.path.realpath(path)) & _mounts().points, key=len, default="/")


class _Mounts(NamedTuple):
    kinds: Dict[str, str]  # of the file systems, by device
    points: Set[str]


@functools.lru_cache(maxsize=None)
def _mounts() -> _Mounts:
    with open("/proc/self/mountinfo", errors="replace") as file:
        lines = file.readlines()
    return _Mounts(
        {line.split()[2]: line.partition(" - ")[2].split()[0] for line in lines},
        {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code.group(1), 8)), line.split()[4]) for line in lines},
    )
