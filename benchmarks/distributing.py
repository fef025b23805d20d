"""The rows of --distribute. Both sides run under hpcflow, and so have the same cores and settings."""

import functools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hpcflow
from benchmarks.measuring import Row, fresh
from benchmarks.training import BASELINES


def _rate(data: Path, *words: str, **options: Any) -> float:
    folder = fresh()
    script = shutil.copy(BASELINES / "one_gpu.py", folder)
    environment = str(hpcflow.create_environment(cluster="local"))
    run = hpcflow.run(script, [data, *words], out=folder / "run", venv=environment, **options)
    if run.state != "completed":
        raise SystemExit(str(hpcflow.why(run.path)))
    return float(run.logs().split()[-1])


def distribute(data: Path) -> Iterator[Row]:
    logging.getLogger("hpcflow").setLevel(logging.ERROR)  # The script hides its import of Horovod, and is warned of.
    for model in "cnn", "dense":
        yield Row(
            f"`--distribute`, two workers, {model}",
            functools.partial(_rate, data, model, workers_per_node=2, distribute=True),
            functools.partial(_rate, data, model, "horovod", workers_per_node=2, engine="horovod"),
            "at least 1",
            "examples/s",
        )


def distribute_alone(data: Path) -> Iterator[Row]:
    yield Row(
        "`--distribute`, one worker",
        functools.partial(_rate, data, "cnn", distribute=True),
        functools.partial(_rate, data, "cnn"),
        "at least 0.98",
        "examples/s",
    )
