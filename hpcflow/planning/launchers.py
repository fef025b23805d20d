"""The command that starts a job's workers."""

from hpcflow.planning.directives import cores_per_worker
from hpcflow.planning.resources import Offer, Shape
from hpcflow.sites.schema import Mpi, Site
from hpcflow.worker.format.conventions import MPICH_HERE


def launcher_for(
    site: Site, mpi: Mpi | None, shape: Shape, offer: Offer, contained: bool
) -> tuple[str, tuple[str, ...]]:
    """Its kind, which tells a worker where to find its rank, and its command."""
    workers, per_node = str(shape.nodes * shape.workers_per_node), str(shape.workers_per_node)
    if (mpi is None or contained) and site.scheduler != "slurm":
        return "spawn", ("python", "-m", "hpcflow.worker.spawn", workers)
    if mpi is None or mpi.launcher == "srun":
        # From 22.05 to 23.11, srun did not take --cpus-per-task from sbatch.
        cores = f"--cpus-per-task={cores_per_worker(shape, offer)}"
        plugin = [] if mpi and mpi.pmi == "default" else [f"--mpi={mpi.pmi if mpi else 'none'}"]
        return "srun", ("srun", *plugin, "--kill-on-bad-exit=1", cores, "--export=ALL", *(mpi.options if mpi else ()))
    if mpi.family == "openmpi":
        placing = mpi.options or ("--map-by", f"ppr:{per_node}:node:OVERSUBSCRIBE", "--bind-to", "none")
        return "openmpi", (mpi.launcher, "-np", workers, *placing)
    # Left to itself, mpiexec answers one rank's death with SIGKILL, before the others can record their end.
    where = MPICH_HERE if site.scheduler == "local" else ("-ppn", per_node)
    return "mpich", (mpi.launcher, "-n", workers, *where, "-disable-auto-cleanup", *mpi.options)
