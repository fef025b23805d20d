"""Has the worker's probe look at a Python of this machine, or into an image."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from hpcflow import shipped
from hpcflow.compat.on_machine import check_observed
from hpcflow.compat.report import CudaReport
from hpcflow.findings import HpcflowError, InputError
from hpcflow.sites.schema import Site

# Gives another Python the worker package and nothing else of ours: neither our __init__.py, which needs 3.11, nor
# the packages that lie beside it. The current folder is dropped from its path too.
_BOOTSTRAP = """
import runpy, sys, types
sys.path[:] = filter(None, sys.path)
sys.modules["hpcflow"] = package = types.ModuleType("hpcflow")
package.__path__ = [sys.argv[1]]
runpy.run_module("hpcflow.worker.probe", run_name="__main__")
"""


def examine_here(python: str | None, site: Site | None) -> CudaReport:
    """Without `python`, the one on the PATH, unless only the one that runs hpcflow has a TensorFlow."""
    if python:
        return check_observed(observe(os.path.expanduser(python)), site)
    observations = []
    for candidate in dict.fromkeys(filter(None, [shutil.which("python"), shutil.which("python3"), sys.executable])):
        try:
            observations.append(observe(candidate))
        except HpcflowError:  # `python` is Python 2 on many clusters.
            if candidate == sys.executable:
                raise
        if observations and observations[-1]["tensorflow"]:
            return check_observed(observations[-1], site)
    return check_observed(observations[0], site)


def observe(python: str, wrapper: Sequence[str] = ()) -> dict[str, Any]:
    return _observe([*wrapper, python], "python", f"cannot examine {python}", "name a Python of 3.6 or newer")


def observe_image(image: str, runtime: str, options: Sequence[str]) -> dict[str, Any]:
    package = str(shipped.PACKAGE)
    if runtime == "apptainer":
        program = shutil.which("apptainer") or "singularity"
        wrapper = [program, "--silent", "exec", "--no-privs", "--bind", package, "--env", "PYTHONNOUSERSITE=1"]
    else:
        wrapper = ["docker", "run", "--rm", "--entrypoint", "", "--volume", f"{package}:{package}:ro"]
    python = [*wrapper, *options, os.path.expanduser(image), "python3"]
    fix = f"check the image's name, and check that {runtime} works on this machine"
    return _observe(python, "image", f"cannot look into {image} with {runtime}", fix)


def _observe(python: Sequence[str], part: str, complaint: str, fix: str) -> dict[str, Any]:
    try:
        command = [*python, "-B", "-c", _BOOTSTRAP, str(shipped.PACKAGE)]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        return dict(json.loads(result.stdout.splitlines()[-1]))
    except OSError as failure:
        said = str(failure.strerror)
    except (IndexError, ValueError, TypeError):
        said = "".join(result.stderr.splitlines()[-1:])
    raise InputError(part, f"{complaint}: {said}", fix)
