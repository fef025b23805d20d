"""A job that shares this machine's files. Only setup.sh is run, so that a compute node has nothing to download."""

import json
import os
import signal
import subprocess
from pathlib import Path

import platformdirs
from uv import find_uv_bin

from hpcflow.bash.templates import joined, piece
from hpcflow.findings import HpcflowError, InputError
from hpcflow.places.returns import Need
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.places.transport import Ask, Transport
from hpcflow.planning.plan import Plan
from hpcflow.planning.setup_script import entering, environment_script, locating
from hpcflow.worker.format import processes


def cache_folder() -> Path:
    return Path(os.environ.get("HPCFLOW_CACHE_DIR") or platformdirs.user_cache_path("hpcflow"))


def script_variables() -> dict[str, str]:
    """This process's variables, with our uv and without the marks of an enclosing job."""
    inherited = {name: value for name, value in os.environ.items() if name != "SLURM_JOB_ID"}
    return inherited | {"HPCFLOW_UV": find_uv_bin()}


def check_passed_variables(plan: Plan) -> None:
    for name in plan.passed_on:
        if name not in os.environ:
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
    fix = f"fix the error above, then run: hpcflow run {shell_path}"
    return HpcflowError("setup", "setup.sh failed, so nothing was submitted", fix)


def _missing_module(plan: Plan) -> HpcflowError | None:
    """setup.sh loads them before anything else. Listing all that there are is slow, so it waits until that fails."""
    from hpcflow.sites import modules

    catalogue = modules.catalogue() if plan.modules else modules.Catalogue()
    for missing in modules.missing_modules(plan.modules, catalogue) if catalogue.modules else ():
        fix = f"{missing.fix}; `hpcflow sites check` lists all differences between the site file and the cluster"
        return HpcflowError("modules", f"{missing.message}, so nothing was submitted", fix)
    return None


def build_environment(plan: Plan, variables: dict[str, str], folder: Path | None = None) -> Path:
    """What setup.sh would build for this plan, with no run folder. Returns where it is.

    `folder` has the local packages that its requirements name.
    """
    script = environment_script(plan) + 'echo "$environment"'
    result = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env=script_variables() | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if result.returncode:
        raise HpcflowError("setup", "the workers' environment was not built")
    return Path(os.fsdecode(result.stdout.splitlines()[-1]))


def installed_versions(plan: Plan, run: Path) -> dict[str, str] | None:
    """What a run's environment holds now. None if it is not there."""
    asking = "from hpcflow.worker.probe import packages; import json; print(json.dumps(packages.installed()))"
    there = ["[[ -x $environment/bin/python && ( -z $extras || -e $extras/ready ) ]] || exit 1"]
    script = joined(piece("strict.sh"), locating(plan), there, entering(plan), f"python -B -c '{asking}'")
    result = subprocess.run(
        ["bash", "-c", script], cwd=run, env=script_variables(), stdin=subprocess.DEVNULL, capture_output=True
    )
    return None if result.returncode else dict(json.loads(result.stdout.splitlines()[-1]))


def in_the_foreground(command: list[str]) -> int:
    """Ctrl-C is then the command's own business."""
    with subprocess.Popen(command) as process:
        while True:
            try:
                return processes.exit_status(process.wait())
            except KeyboardInterrupt as interruption:
                if (number := getattr(interruption, "number", signal.SIGINT)) != signal.SIGINT:
                    process.send_signal(number)
