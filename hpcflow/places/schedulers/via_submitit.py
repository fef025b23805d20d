"""The Plan as a submitit submission: the same directives, prologue, launcher and command as job.txt."""

import contextlib
import io
import os
import re
import shlex
import sys
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from hpcflow.backends.submitit_task import JOBS_LIBRARY_PATH, Task
from hpcflow.bash import quoting
from hpcflow.planning import job_script
from hpcflow.planning.planner import Shell
from hpcflow.runs.folder import RunFolder
from hpcflow.slurm import commands


class _Executor(submitit.SlurmExecutor):
    cluster: str | None = None

    def _get_job_id_from_submission_command(self, string: bytes | str) -> str:  # type: ignore[override]
        named = re.search(r"on cluster (\S+)", os.fsdecode(string))
        self.cluster = named[1] if named else None
        return super()._get_job_id_from_submission_command(string)

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        return [*commands.sbatch_command(self.parameters["additional_parameters"]), str(submission_file_path)]

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        """As in job.txt, the launcher runs in the background, or the shell would hear no signal until it has ended."""
        return f"{super()._make_submission_file_text(command, uid).rstrip()} &\nwait_for $!\n"


def _this_python() -> str:
    """The job's modules may have replaced the one that this Python finds its libraries by.

    -E, or their PYTHONPATH would reach it too.
    """
    python = f"{shlex.quote(sys.executable)} -E"
    if not (path := os.environ.get("LD_LIBRARY_PATH")):
        return python
    return f'env {JOBS_LIBRARY_PATH}="$LD_LIBRARY_PATH" LD_LIBRARY_PATH={shlex.quote(path)} {python}'


def submit(folder: RunFolder, shell: Shell, more_directives: dict[str, str]) -> commands.Submitted:
    plan = folder.plan
    # submitit always asks for a signal before the time limit. Where the Plan wants none, it gets a harmless one.
    directives = {"signal": "B:CONT@1", **plan.directives, **more_directives, "chdir": str(folder.path)}
    # submitit starts a task per rank with srun. Any other launcher becomes part of its single task.
    use_srun = plan.launcher[0] == "srun"
    executor = _Executor(folder.submitit, python=_this_python())
    executor.update_parameters(
        nodes=plan.nodes,
        ntasks_per_node=plan.workers_per_node,
        time=plan.time_limit_minutes,
        wckey=None,
        stderr_to_stdout=True,
        additional_parameters={
            name.replace("-", "_"): quoting.escaped_for_sbatch(value) or True for name, value in directives.items()
        },
        setup=[line for paragraph in job_script.prologue(plan, shell) for line in paragraph],
        use_srun=use_srun,
        srun_args=plan.launcher[1:],
    )
    task = Task(plan.command if use_srun else ("bash", "-c", f"exec {job_script.launch_line(plan)}"))
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # submitit prints a refusal as well as raising it.
            return commands.Submitted(str(executor.submit(task).job_id), executor.cluster)
    except (FailedJobError, FailedSubmissionError) as failure:
        raise commands.refusal(str(failure)) from None
