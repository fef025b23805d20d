"""Runs a folder's setup.sh, so that nothing is left to build or download on a compute node."""

import os
import subprocess
from pathlib import Path

import platformdirs
from uv import find_uv_bin

from hpcflow.findings import HpcflowError, InputError
from hpcflow.planning.plan import Plan
from hpcflow.planning.setup_script import environment_script
from hpcflow.runs.folder import RunFolder


def cache_folder() -> Path:
    return Path(os.environ.get("HPCFLOW_CACHE_DIR") or platformdirs.user_cache_path("hpcflow"))


def script_variables() -> dict[str, str]:
    """This process's variables, with our uv and without the marks of an enclosing job."""
    inherited = {name: value for name, value in os.environ.items() if name != "SLURM_JOB_ID"}
    return inherited | {"HPCFLOW_UV": find_uv_bin()}


def check_passed_variables(plan: Plan) -> None:
    for name, value in plan.user_variables.items():
        if value is None and name not in os.environ:
            raise InputError("environment", f"--env {name} passes that variable on, but it is not set", "export it")


def run_setup(folder: RunFolder, shell_path: str) -> None:
    """`shell_path` names what to submit again."""
    check_passed_variables(folder.plan)
    command = ["bash", str(folder.setup_script)]
    variables = script_variables() | ({"HPCFLOW_DATA_CHECKED": "1"} if folder.data_checked else {})
    if subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=2).returncode:
        raise setup_failed(shell_path)


def setup_failed(shell_path: str) -> HpcflowError:
    fix = f"put that right, then: hpcflow run {shell_path}"
    return HpcflowError("setup", "setup.sh failed, so nothing was submitted", fix)


def build_environment(plan: Plan, variables: dict[str, str]) -> Path:
    """What setup.sh would build for this plan, with no run folder. Returns where it is."""
    script = environment_script(plan) + 'echo "$environment"'
    result = subprocess.run(
        ["bash", "-c", script], env=script_variables() | variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    if result.returncode:
        raise HpcflowError("setup", "the workers' environment was not built")
    return Path(os.fsdecode(result.stdout.splitlines()[-1]))
