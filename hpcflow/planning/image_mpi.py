"""On a cluster, the site's launcher starts the image's MPI. What can be said of that before the image is at hand."""

import re
from collections.abc import Iterator

from hpcflow.environments.containers import Container
from hpcflow.findings import Finding, note, warning
from hpcflow.planning.launchers import Launcher
from hpcflow.sites.schema import Mpi

# Horovod's Dockerfiles configure Open MPI without Slurm's PMI.
_ONLY_PMIX = re.compile(r"(docker://)?(docker\.io/)?horovod/horovod(-cpu)?([:@].*)?")


def remarks(container: Container, mpi: Mpi, launcher: Launcher) -> Iterator[Finding]:
    """Only setup.sh refuses, once it has seen the image."""
    if launcher.kind == "spawn":
        return
    started_by = f"srun --mpi={mpi.pmi}" if launcher.kind == "srun" else f"the {mpi.launcher} of {mpi.family}"
    if _ONLY_PMIX.fullmatch(container.image) and (
        mpi.pmi == "pmi2" if launcher.kind == "srun" else launcher.kind == "mpich"
    ):
        message = f"Horovod's images have an Open MPI that needs pmix, and cannot start under {started_by}"
        fix = 'if `srun --mpi=list` has pmix, set mpi.launcher = "srun" and mpi.pmi = "pmix" in your site file'
        yield warning("image", message, fix)
    elif launcher.kind == "srun" and mpi.pmi == "pmi2":
        message = (
            f"the image's MPI has to start under {started_by}. MPICH can do this, but most builds of Open MPI cannot"
        )
        yield note("image", f"{message}. setup.sh checks this before the job is submitted")
