"""Train TensorFlow models on Slurm clusters, with jobs that work the first time."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcflow.api import (
        CudaReport,
        Diagnosis,
        Finding,
        HpcflowError,
        Run,
        Sweep,
        check_cuda,
        check_site,
        container,
        create_environment,
        discover_site,
        lint,
        list_runs,
        make_tfrecords,
        map,
        open_run,
        render,
        report,
        run,
        scale,
        sweep,
        why,
    )

__all__ = [
    "CudaReport",
    "Diagnosis",
    "Finding",
    "HpcflowError",
    "Run",
    "Sweep",
    "check_cuda",
    "check_site",
    "container",
    "create_environment",
    "discover_site",
    "lint",
    "list_runs",
    "make_tfrecords",
    "map",
    "open_run",
    "render",
    "report",
    "run",
    "scale",
    "sweep",
    "why",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use: every task of a job imports this package, and needs none of it.
    if name in __all__:
        return getattr(importlib.import_module("hpcflow.api"), name)
    raise AttributeError(f"module 'hpcflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
