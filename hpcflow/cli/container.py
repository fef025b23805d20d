import sys
from pathlib import Path

from hpcflow.api import container
from hpcflow.cli.options import Arguments, ContainerFlags, given
from hpcflow.findings import shell_path


def command(workload: str, /, *args: Arguments, out: Path, flags: ContainerFlags = None) -> None:
    """Write the files that run your training with Docker Compose or Apptainer.

    The container reads its data from `/data`. It writes a run folder to `/output`.

    For example: `hpcflow container finetune --out app -- --epochs 5`

    Parameters
    ----------
    workload
        A built-in workload, or your own script.
    out
        The folder to create.
    """
    path = container.container(workload, args, out=out, **given(flags))
    print(path)
    print(f"In {shell_path(path)}, run `docker compose up --build` or `bash application/src/run.sh`", file=sys.stderr)
