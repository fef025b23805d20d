"""Has the sandbox signal jobs as a cluster does: under proctrack/cgroup, only a task's own process is signalled.

proctrack/linuxproc, which needs no rights, signals every process, and would hide a layer that forwards nothing.
"""

import contextlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hpcflow.sandbox import machine

_GROUPS = Path("/sys/fs/cgroup")
_FILTER = "signal_filter.so"


@dataclass(frozen=True)
class Tracking:
    plugin: str
    in_words: str
    confines_devices: bool = False


def prepare(folder: Path, confine_devices: bool = False) -> Tracking:
    if _make_cgroup(folder, "freezer"):
        confined = confine_devices and _make_cgroup(folder, "devices")
        settings = [
            "CgroupPlugin=cgroup/v1",
            f"CgroupMountpoint={folder / 'cgroup'}",
            *["ConstrainDevices=yes"] * confined,
        ]
        (folder / "cgroup.conf").write_text("\n".join([*settings, ""]))
        return Tracking(
            "proctrack/cgroup",
            "Signals reach a task's own process but not its children. The sandbox uses real cgroups.",
            confined,
        )
    if _needs_cgroups_turned_off():
        (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
    if _compile_filter(folder):
        return Tracking(
            "proctrack/linuxproc",
            "Signals reach a task's own process but not its children, as with cgroups on a cluster.",
        )
    kinder = (
        "Signals reach all of a task's processes, unlike on most clusters. "
        "This machine has no usable cgroups and no C compiler."
    )
    return Tracking("proctrack/linuxproc", kinder)


def _needs_cgroups_turned_off() -> bool:
    """From 24.05, slurmd sets up cgroups even when nothing uses them, unless it is told not to."""
    # Slurm's other programs look for a cluster's configuration before they say their version.
    said = subprocess.run([str(machine.program("slurmd")), "-V"], capture_output=True, errors="replace").stdout
    return max(map(int, re.findall(r"(\d+)\.\d+\.", said)), default=0) >= 24


def _make_cgroup(folder: Path, kind: str) -> bool:
    """Slurm is shown a group of our own as that controller's root, in version 1. Version 2 needs the host's systemd."""
    if os.geteuid() != 0:
        return False
    try:
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = next(path for _, kinds, path in lines if kinds == kind)
        group = _GROUPS / kind / own.lstrip("/") / folder.name
        group.mkdir()
    except (OSError, StopIteration):
        return False
    (folder / "cgroup").mkdir(exist_ok=True)
    (folder / "cgroup" / kind).symlink_to(group)
    return True


def _compile_filter(folder: Path) -> bool:
    compiler = shutil.which("cc") or shutil.which("gcc")
    if not compiler or os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return False
    command = [
        compiler,
        "-shared",
        "-fPIC",
        "-o",
        str(folder / _FILTER),
        str(Path(__file__).with_name("signal_filter.c")),
    ]
    return subprocess.run(command, capture_output=True).returncode == 0


def slurmd_variables(folder: Path) -> dict[str, str]:
    """slurmstepd inherits them, and a job does not."""
    return {"LD_PRELOAD": str(folder / _FILTER)} if (folder / _FILTER).exists() else {}


def thaw(folder: Path) -> None:
    """A suspended job's processes cannot be killed until then."""
    for group, _, _ in os.walk(folder / "cgroup" / "freezer"):
        with contextlib.suppress(OSError):
            Path(group, "freezer.state").write_text("THAWED")


def clear(folder: Path) -> None:
    """Once all the sandbox's processes have ended."""
    for link in folder.glob("cgroup/*"):
        for group, _, _ in os.walk(link.resolve(), topdown=False) if link.is_symlink() else ():
            with contextlib.suppress(OSError):
                os.rmdir(group)
