"""Refuses an image whose MPI cannot start under job.txt's launcher. setup.sh runs it in the image, in the run folder.

    python -m hpcflow.worker.launch_check MODULES OTHER_WAY PLUGINS DEFAULT_PLUGIN LAUNCHERS_VERSION

It judges for itself, since over ssh, and for a run folder that was carried there, the cluster has no hpcflow.
"""

import os
import re
import sys
from pathlib import Path
from typing import Any, Dict, Optional

from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.probe import mpi

_OF_MPIEXEC = {"openmpi": "pmix", "mpich": "pmi2"}


def offered(job: str, default_plugin: str) -> Optional[str]:
    """How job.txt's launcher, as it has been edited, tells the ranks of each other. None if that is not certain."""
    line = re.search(r"(?m)^(srun|mpiexec|mpirun) (.*?)python -m hpcflow\.worker\.supervisor", job)
    kind = re.search(r"(?m)^export .*\bHPCFLOW_LAUNCHER=(\w+)", job)
    if not (line and kind):
        return None
    if line.group(1) != "srun":
        return None if "-pmi" in line.group(2) else _OF_MPIEXEC.get(kind.group(1))
    plugin = re.sub(r"_v\d+$", "", [default_plugin, *re.findall(r"--mpi[= ](\w+)", line.group(2))][-1])
    return {"pmi2": "pmi2", "pmix": "pmix", "none": "none", "(null)": "none"}.get(plugin)


def obstacle(library: mpi.Library, way: str, under_srun: bool, plan: Dict[str, Any]) -> Optional[str]:
    # Under a launcher that it does not know, a rank starts alone, and that suits a job of one. These abort instead.
    aborts = way == "pmix" or (under_srun and library.is_old_open_mpi())
    alone = plan["nodes"] * plan["workers_per_node"] == 1
    if alone and not aborts:
        return None
    if library.speaks.get(way) is False or (way == "none" and library.speaks.get("pmi2") is not None):
        return "the ranks then have no way to find each other" if way == "none" else f"it was built without {way}"
    if way == "pmi2" and plan["container"]["runtime"] == "docker" and not alone:
        return "pmi2 needs an open file, which Docker does not pass to the container"
    return None


def _fix(library: mpi.Library, plugins: str, under_srun: bool, docker: bool) -> str:
    listed = set(re.findall(r"\b(pmix|pmi2)(?:_v\d+)?\b", plugins)) - ({"pmi2"} if docker else set())
    plugin = next((name for name in sorted(listed) if library.speaks.get(name)), None)
    if plugin and under_srun:
        return f'use srun --mpi={plugin} in job.txt; for later runs, set mpi.pmi = "{plugin}" in your site file'
    if plugin:
        settings = f'mpi.launcher = "srun", mpi.pmi = "{plugin}" and mpi.options = []'
        return f"set {settings} in your site file, and start a new run"
    if library.family == "Open MPI":
        settings = 'mpi.family = "openmpi", mpi.launcher = "mpirun" and mpi.modules'
        return f"choose the cluster's Open MPI {library.version[0]} with {settings} in your site file"
    return "use an image with Open MPI" if docker else 'set mpi.launcher = "mpiexec" (MPICH) in your site file'


def check(modules: str, other_way: str, plugins: str, default_plugin: str, launchers_version: str) -> None:
    job = Path("job.txt").read_text(encoding="utf-8", errors="replace")
    way, library = offered(job, default_plugin), mpi.used_by(modules.split(","))
    if not (way and library) or os.environ.get("HOROVOD_CONTROLLER", "").lower() == "gloo":
        return
    plan, under_srun = records.read_json(Path("plan.json")), bool(re.search(r"(?m)^srun .*\.supervisor", job))
    whose = f"the image's {library.family} {library.version}"
    fix = _fix(library, plugins, under_srun, plan["container"]["runtime"] == "docker")
    reason = obstacle(library, way, under_srun, plan)
    if reason:
        launcher = f"srun --mpi={way}" if under_srun else "this site's mpiexec"
        raise Problem(f"{whose} cannot start under {launcher}, since {reason}", fix + other_way)
    newer = not under_srun and re.search(r"\(Open MPI\) ([5-9][\d.]*)", launchers_version)
    if newer and library.is_old_open_mpi():
        message = f"under the mpirun of Open MPI {newer.group(1)}, each rank of {whose} may start alone"
        sys.stderr.write(f"warning: {message}\n  fix: {fix}\n")


if __name__ == "__main__":
    try:
        check(*sys.argv[1:])
    except Problem as problem:
        sys.stderr.write(f"{problem}\n")
        sys.exit(3)  # setup.sh takes any other failure for a check that could not be made.
