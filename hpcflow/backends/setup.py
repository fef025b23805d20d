"""Runs a folder's setup.sh, so that nothing is left to build or download on a compute node."""

import os
import subprocess

from uv import find_uv_bin

from hpcflow.findings import HpcflowError
from hpcflow.runs.folder import RunFolder


def script_variables() -> dict[str, str]:
    """This process's variables, with our uv and without the marks of an enclosing job."""
    inherited = {name: value for name, value in os.environ.items() if name != "SLURM_JOB_ID"}
    return inherited | {"HPCFLOW_UV": find_uv_bin()}


def run_setup(folder: RunFolder) -> None:
    command = ["bash", str(folder.setup_script)]
    if subprocess.run(command, env=script_variables(), stdin=subprocess.DEVNULL, stdout=2).returncode:
        raise HpcflowError(
            "setup",
            "setup.sh failed, so nothing was submitted",
            f"put that right, then: hpcflow run {folder.shell_path}",
        )
