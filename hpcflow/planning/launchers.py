"""The command that starts a job's workers. It names no size, but the variables that hold it."""

import re
import shlex
from typing import NamedTuple

from hpcflow.bash import quoting
from hpcflow.sites.schema import Mpi
from hpcflow.worker.format.conventions import MPICH_HERE

SIZE_VARIABLES = ("HPCFLOW_WORKERS", "HPCFLOW_NODE_GPUS")
_WORKERS, _PER_NODE = "$HPCFLOW_WORKERS", "$SLURM_NTASKS_PER_NODE"
_WITH_A_SIZE = re.compile(rf"(ppr:)?({re.escape(_WORKERS)}|{re.escape(_PER_NODE)})(:[\w:]+)?")


class Launcher(NamedTuple):
    kind: str  # It tells a worker where to find its rank.
    words: tuple[str, ...]


def on_one_machine(mpi: Mpi | None, contained: bool) -> Launcher:
    if mpi is None or contained:
        return Launcher("spawn", ("python", "-m", "hpcflow.worker.spawn", _WORKERS))
    return _mpiexec(mpi, _WORKERS, MPICH_HERE)


def under_slurm(mpi: Mpi | None) -> Launcher:
    if mpi and mpi.launcher != "srun":
        return _mpiexec(mpi, _PER_NODE, ("-ppn", _PER_NODE))
    plugin = [] if mpi and mpi.pmi == "default" else [f"--mpi={mpi.pmi if mpi else 'none'}"]
    return Launcher("srun", ("srun", *plugin, "--kill-on-bad-exit=1", "--export=ALL", *(mpi.options if mpi else ())))


def _mpiexec(mpi: Mpi, per_node: str, mpich_placing: tuple[str, ...]) -> Launcher:
    if mpi.family == "openmpi":
        placing = mpi.options or ("--map-by", f"ppr:{per_node}:node:OVERSUBSCRIBE", "--bind-to", "none")
        return Launcher("openmpi", (mpi.launcher, "-np", _WORKERS, *placing))
    # Left to itself, mpiexec answers one rank's death with SIGKILL, before the others can record their end.
    return Launcher("mpich", (mpi.launcher, "-n", _WORKERS, *mpich_placing, "-disable-auto-cleanup", *mpi.options))


def line(launcher: Launcher, command: tuple[str, ...], arguments: tuple[str, ...]) -> str:
    """For bash. The command becomes one word where the launcher would take some of its `arguments` for its own."""
    has_options = any(word.startswith("-") for word in arguments)
    if {":", ""} & set(arguments) or (launcher.kind == "openmpi" and has_options):
        command = ("sh", "-c", f"exec {shlex.join(command)}")
    words = (f'"{word}"' if _WITH_A_SIZE.fullmatch(word) else quoting.word(word) for word in launcher.words)
    return f"{' '.join(words)} {quoting.words(command)}"
