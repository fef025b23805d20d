"""Train TensorFlow models on Slurm clusters, with jobs that work the first time."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcflow.api.checking import check_cuda as check_cuda
    from hpcflow.api.environments import create_environment as create_environment
    from hpcflow.api.explaining import report as report
    from hpcflow.api.explaining import why as why
    from hpcflow.api.handles import Run as Run
    from hpcflow.api.handles import Sweep as Sweep
    from hpcflow.api.handles import list_runs as list_runs
    from hpcflow.api.handles import open_run as open_run
    from hpcflow.api.make_tfrecords import make_tfrecords as make_tfrecords
    from hpcflow.api.mapping import map as map
    from hpcflow.api.packaging import container as container
    from hpcflow.api.starting import render as render
    from hpcflow.api.starting import run as run
    from hpcflow.api.surveying import check_site as check_site
    from hpcflow.api.surveying import discover_site as discover_site
    from hpcflow.api.surveying import lint as lint
    from hpcflow.api.sweeping import scale as scale
    from hpcflow.api.sweeping import sweep as sweep
    from hpcflow.compat.report import CudaReport as CudaReport
    from hpcflow.diagnosis import Diagnosis as Diagnosis
    from hpcflow.findings import Finding as Finding
    from hpcflow.findings import HpcflowError as HpcflowError

# Each is loaded on first use: a command should pay only for its own, and a job's tasks need none.
_HOMES = {
    "diagnosis": "Diagnosis",
    "api.checking": "check_cuda",
    "api.make_tfrecords": "make_tfrecords",
    "api.environments": "create_environment",
    "api.explaining": "report why",
    "api.handles": "Run Sweep list_runs open_run",
    "api.mapping": "map",
    "api.packaging": "container",
    "api.starting": "render run",
    "api.surveying": "check_site discover_site lint",
    "api.sweeping": "scale sweep",
    "compat.report": "CudaReport",
    "findings": "Finding HpcflowError",
}
__all__ = sorted(" ".join(_HOMES.values()).split())


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"hpcflow.{home}"), name)
    raise AttributeError(f"module 'hpcflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
