from pathlib import Path
from typing import Any

from hpcflow.api.map import map
from hpcflow.cli.options import Arguments, MapFlags, Out, given
from hpcflow.cli.waiting import see_through


def command(
    workload: str,
    /,
    *args: Arguments,
    inputs: Path,
    model: str | None = None,
    workers: int | None = None,
    function: str | None = None,
    flags: MapFlags = None,
    out: Out = None,
    wait: bool = False,
) -> int:
    """Spread many inputs over a pool of workers. The same command again does only what is left.

    For example: `hpcflow map label --model pets --inputs photos/ --workers 10`

    Parameters
    ----------
    workload
        label, or a script with a function process(path).
    inputs
        A folder, or a text file with one input on each line.
    model
        For label: a finetune or resnet50 run, or a model's folder.
    workers
        In all. Default: 1. They use CPUs, unless --gpus-per-node is given.
    function
        The script's function, if it is not called process.
    wait
        Follow the job to its end and print its summary. Local runs always do.
    """
    pool: dict[str, Any] = {"inputs": inputs, "model": model, "workers": workers, "name": function}
    return see_through(map(workload, args, out=out, wait=False, **(pool | given(flags))), wait)
