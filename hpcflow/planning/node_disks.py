"""Which jobs copy their environment to each node's own disk, and the shell that does it under Slurm."""

import os

from hpcflow.bash.templates import joined, piece
from hpcflow.planning.plan import Plan

VARIABLE = "HPCFLOW_NODE_DISK"
# Packing costs as many calls as a few workers' imports. The workers of one node share its cache of the file system.
_FEWEST_WORKERS, _FEWEST_NODES = 8, 2
JOB_LINE = "copy_to_nodes # A large job then loads its packages from each node's own disk."


def functions() -> str:
    """For bookkeeping.sh. The job decides, since `sbatch --nodes` can change its size."""
    copying = piece("slurm/to_nodes.sh.j2", workers=_FEWEST_WORKERS, nodes=_FEWEST_NODES)
    return joined(piece("slurm/pack_names.sh"), piece("slurm/on_node.sh"), copying).rstrip()


def ahead() -> list[str]:
    """Paragraphs for the end of setup.sh. They do nothing until a job has packed the environment."""
    return [piece("slurm/pack_names.sh"), piece("slurm/pack_ahead.sh")]


def usual_route(plan: Plan) -> str:
    """Through submitit, every rank would first start the launcher's Python, from the shared file system."""
    asked = plan.user_variables.get(VARIABLE) or plan.variables.get(VARIABLE) or os.environ.get(VARIABLE)
    is_large = plan.workers >= _FEWEST_WORKERS and plan.nodes >= _FEWEST_NODES
    copies = plan.environment.installs and asked != "off" and (asked or is_large)
    return "sbatch" if copies else "submitit"
