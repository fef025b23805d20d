"""Observes a machine and its Python, without importing TensorFlow. The launcher judges what it finds."""

import os
import platform
import sys
from pathlib import Path
from typing import Any, Dict, Optional

from hpcflow.worker.format import programs, records
from hpcflow.worker.probe import libraries, packages, tensorflow_build

_PACKAGES = ("tensorflow", "tf-", "nvidia-", "keras", "horovod", "mpi4py")


def observe() -> Dict[str, Any]:
    versions = {name: version for name, version in packages.installed().items() if name.startswith(_PACKAGES)}
    build = tensorflow_build.read(versions)
    found = libraries.found_by(build["binary"] if build else None)
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "modules": [name for name in os.environ.get("LOADEDMODULES", "").split(":") if name],
        "job_id": os.environ.get("SLURM_JOB_ID"),
        "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "packages": versions,
        "tensorflow": build,
        "nvidia_smi": programs.nvidia_smi(),
        "nvcc": programs.nvcc(),
        "xla": programs.xla_tools(build["folder"] if build else None),
        "libraries": found,
        "nvml": "libnvidia-ml.so.1" in found,
        "processor": platform.machine(),
        "built": built(),
        "wheel_libraries": libraries.in_wheels(),
    }


def built() -> Optional[Dict[str, Any]]:
    """What setup.sh noted of Horovod. None in an environment that it did not build."""
    return next((records.read_own_json(Path(path)) for path in packages.files("hpcflow-built.json")), None)
