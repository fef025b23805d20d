"""Train TensorFlow models on Slurm clusters, with jobs that work the first time."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcflow.api.check_cuda import check_cuda as check_cuda
    from hpcflow.api.clean import clean as clean
    from hpcflow.api.container import container as container
    from hpcflow.api.doctor import doctor as doctor
    from hpcflow.api.dry_run import DryRun as DryRun
    from hpcflow.api.environments import create_environment as create_environment
    from hpcflow.api.fetch import fetch as fetch
    from hpcflow.api.handles import Run as Run
    from hpcflow.api.handles import Sweep as Sweep
    from hpcflow.api.handles import open_run as open_run
    from hpcflow.api.lint import lint as lint
    from hpcflow.api.list_runs import list_runs as list_runs
    from hpcflow.api.make_tfrecords import make_tfrecords as make_tfrecords
    from hpcflow.api.map import map as map
    from hpcflow.api.render import render as render
    from hpcflow.api.report import report as report
    from hpcflow.api.rerun import rerun as rerun
    from hpcflow.api.run import run as run
    from hpcflow.api.scale import scale as scale
    from hpcflow.api.shell import shell as shell
    from hpcflow.api.sites import check_site as check_site
    from hpcflow.api.sites import discover_site as discover_site
    from hpcflow.api.sweep import sweep as sweep
    from hpcflow.api.why import why as why
    from hpcflow.checkup.report import DoctorReport as DoctorReport
    from hpcflow.compat.report import CudaReport as CudaReport
    from hpcflow.diagnosis import Diagnosis as Diagnosis
    from hpcflow.findings import Finding as Finding
    from hpcflow.findings import HpcflowError as HpcflowError

# Each is loaded on first use: a command should pay only for its own, and a job's tasks need none.
_HOMES = {
    "api.check_cuda": "check_cuda",
    "api.clean": "clean",
    "api.container": "container",
    "api.doctor": "doctor",
    "api.dry_run": "DryRun",
    "api.environments": "create_environment",
    "api.fetch": "fetch",
    "api.handles": "Run Sweep open_run",
    "api.lint": "lint",
    "api.list_runs": "list_runs",
    "api.make_tfrecords": "make_tfrecords",
    "api.map": "map",
    "api.render": "render",
    "api.report": "report",
    "api.rerun": "rerun",
    "api.run": "run",
    "api.scale": "scale",
    "api.shell": "shell",
    "api.sites": "check_site discover_site",
    "api.sweep": "sweep",
    "api.why": "why",
    "checkup.report": "DoctorReport",
    "compat.report": "CudaReport",
    "diagnosis": "Diagnosis",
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
