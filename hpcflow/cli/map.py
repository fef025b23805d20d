from pathlib import Path
from typing import Any

from hpcflow.api.map import map
from hpcflow.cli.options import Arguments, MapFlags, Out, given
from hpcflow.cli.switches import Wait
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
    wait: Wait = False,
) -> int:
    """Process many inputs with a pool of workers.

    If you repeat the same command, hpcflow processes only the inputs that are not done yet.

    For example: `hpcflow map label --model pets --inputs photos/ --workers 10`

    Parameters
    ----------
    workload
        `label` to classify images, or a script that defines a function `process(path)`.
    inputs
        A folder of files, or a text file with one input on each line.
    model
        The model that `label` uses: a `finetune` or `resnet50` run, or a folder that contains a model.
    workers
        The total number of workers. They use CPUs unless you give `--gpus-per-node`. Default: 1.
    function
        The function in your script to call for each input. Default: `process`.
    """
    pool: dict[str, Any] = {"inputs": inputs, "model": model, "workers": workers, "name": function}
    return see_through(map(workload, args, out=out, wait=False, **(pool | given(flags))), wait)
