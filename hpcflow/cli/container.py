import sys
from pathlib import Path

from hpcflow.api import container
from hpcflow.cli.options import Arguments, ContainerFlags, given
from hpcflow.findings import shell_path


def command(workload: str, /, *args: Arguments, out: Path, flags: ContainerFlags = None) -> None:
    """Write files for Docker Compose and Apptainer. Data is read from /data, and /output becomes a run folder.

    For example: `hpcflow container finetune --out app -- --epochs 5`

    Parameters
    ----------
    workload
        A built-in workload, or a script.
    out
        A new folder.
    """
    path = container.container(workload, args, out=out, **given(flags))
    print(path)
    print(f"In {shell_path(path)}: docker compose up --build; or bash application/src/run.sh", file=sys.stderr)
