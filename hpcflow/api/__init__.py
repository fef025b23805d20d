"""The public functions, which hpcflow/__init__.py exports. docs/python.md is the reference."""

from hpcflow.analysis.diagnosis import Diagnosis
from hpcflow.api.checking import check_cuda
from hpcflow.api.converting import make_tfrecords
from hpcflow.api.environments import create_environment
from hpcflow.api.explaining import report, why
from hpcflow.api.handles import Run, Sweep, list_runs, open_run
from hpcflow.api.mapping import map
from hpcflow.api.packaging import container
from hpcflow.api.starting import render, run, scale, sweep
from hpcflow.api.surveying import check_site, discover_site, lint
from hpcflow.compat.report import CudaReport
from hpcflow.findings import Finding, HpcflowError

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
