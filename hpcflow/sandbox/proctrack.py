"""Has the sandbox signal jobs as a cluster does: under proctrack/cgroup, only a task's own process is signalled.

proctrack/linuxproc, which needs no rights, signals every process, and would hide a layer that forwards nothing.
"""

import contextlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

_FREEZER = Path("/sys/fs/cgroup/freezer")
_FILTER = "signal_filter.so"


@dataclass(frozen=True)
class Tracking:
    plugin: str
    in_words: str


def prepare(folder: Path) -> Tracking:
    if _make_cgroup(folder):
        return Tracking("proctrack/cgroup", "Signals reach only a task's own process, under real cgroups.")
    if _compile_filter(folder):
        return Tracking("proctrack/linuxproc", "Signals reach only a task's own process, in imitation of cgroups.")
    kinder = (
        "With neither cgroups nor a C compiler here, signals reach all of a task's processes, unlike most clusters."
    )
    return Tracking("proctrack/linuxproc", kinder)


def _make_cgroup(folder: Path) -> bool:
    """Slurm is shown a group of our own as the root of version 1's freezer. Version 2 would need the host's systemd."""
    if os.geteuid() != 0:
        return False
    try:
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = next(path for _, kinds, path in lines if kinds == "freezer")
        group = _FREEZER / own.lstrip("/") / folder.name
        group.mkdir()
    except (OSError, StopIteration):
        return False
    (folder / "cgroup").mkdir()
    (folder / "cgroup" / "freezer").symlink_to(group)
    (folder / "cgroup.conf").write_text(f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={folder / 'cgroup'}\n")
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
    link = folder / "cgroup" / "freezer"
    for group, _, _ in os.walk(link.resolve(), topdown=False) if link.is_symlink() else ():
        with contextlib.suppress(OSError):
            os.rmdir(group)
