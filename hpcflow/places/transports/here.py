"""A job that shares this machine's files. Only setup.sh is run, so that a compute node has nothing to download."""

import os
import subprocess
from pathlib import Path

import platformdirs
from uv import find_uv_bin

from hpcflow.findings import HpcflowError, InputError
from hpcflow.places.returns import Need
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transport import Ask, Transport
from hpcflow.planning.plan import Plan
from hpcflow.planning.setup_script import environment_script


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


class Here(Transport):
    is_copy = False

    def push(self, submission: Submission) -> None:
        folder = submission.runs[0]
        check_passed_variables(folder.plan)
        command = ["bash", str(folder.setup_script)]
        variables = script_variables() | ({"HPCFLOW_DATA_CHECKED": "1"} if submission.data_checked else {})
        if subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=2).returncode:
            raise _missing_module(folder.plan) or setup_failed(submission.home.shell_path)

    def pull(self, jobs: Jobs, need: Need, ask: Ask) -> list[JobState]:
        submitted = [job for job in jobs if job[1]]
        known = dict(zip(submitted, ask(submitted), strict=True)) if submitted else {}
        return [known.get(job, JobState("unknown")) for job in jobs]


def setup_failed(shell_path: str) -> HpcflowError:
    """`shell_path` names what to submit again."""
    fix = f"put that right, then: hpcflow run {shell_path}"
    return HpcflowError("setup", "setup.sh failed, so nothing was submitted", fix)


def _missing_module(plan: Plan) -> HpcflowError | None:
    """setup.sh loads them before anything else. Listing all that there are is slow, so it waits until that fails."""
    from hpcflow.sites import modules

    catalogue = modules.catalogue() if plan.modules else modules.Catalogue()
    for missing in modules.missing_modules(plan.modules, catalogue) if catalogue.modules else ():
        fix = f"{missing.fix}; `hpcflow sites check` lists all that has drifted"
        return HpcflowError("modules", f"{missing.message}, so nothing was submitted", fix)
    return None


def build_environment(plan: Plan, variables: dict[str, str]) -> Path:
    """What setup.sh would build for this plan, with no run folder. Returns where it is."""
    script = environment_script(plan) + 'echo "$environment"'
    result = subprocess.run(
        ["bash", "-c", script], env=script_variables() | variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    if result.returncode:
        raise HpcflowError("setup", "the workers' environment was not built")
    return Path(os.fsdecode(result.stdout.splitlines()[-1]))
