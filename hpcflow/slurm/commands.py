"""sbatch, squeue and scancel."""

import os
import re
import shutil
import subprocess
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from hpcflow.findings import HpcflowError

# Slurm keeps adding states, so any that is not listed here counts as unfinished.
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
_TIMEOUT_SECONDS = 120
_SEPARATOR = "\x1f"  # Paths may hold blanks and bars.


class ControllerError(HpcflowError):
    """Slurm did not answer, which says nothing about the job."""

    exit_status = 3

    def __init__(self, message: str) -> None:
        super().__init__("slurm", message, "try again when `scontrol ping` says that the controller is up")


@dataclass(frozen=True)
class Job:
    state: str
    reason: str
    folder: Path
    script: Path

    @property
    def ended(self) -> bool:
        # A preempted job that is requeued goes back to PENDING at once.
        return self.state in _ENDED or self.state == "PREEMPTED"


def available() -> bool:
    return all(map(shutil.which, ("sbatch", "srun", "squeue")))


def sbatch_command(directives: Container[str]) -> list[str]:
    """sbatch, without the variables that would overrule a script's directives or leak in from an enclosing job."""
    kept = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"}
    kept |= {f"SBATCH_{name.upper()}" for name in ("account", "qos", "reservation") if name not in directives}
    prefixes = ("SBATCH_", "SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_RANK")
    dropped = [name for name in os.environ if name.startswith(prefixes) and name not in kept]
    return ["env", *(word for name in dropped for word in ("-u", name)), "sbatch"]


def refusal(stderr: str) -> HpcflowError:
    lines = [line.removeprefix("sbatch: ").removeprefix("error: ") for line in stderr.splitlines() if line.strip()]
    return HpcflowError(
        "slurm",
        f"Slurm did not take the job: {'; '.join(lines)}",
        "check that this is the cluster you named, and your --account, --partition and --time",
    )


def submit(script: Path) -> str:
    """Submit a script from inside its own folder, and return the job's id."""
    directives = re.findall(r"(?m)^#SBATCH\s+--([\w-]+)", script.read_text(encoding="utf-8", errors="replace"))
    result = _call([*sbatch_command(directives), "--parsable", script.name], cwd=script.parent)
    job_id = re.search(r"(?m)^(\d+)(?:;.*)?$", result.stdout)
    if result.returncode or not job_id:
        raise refusal(result.stderr or result.stdout)
    return job_id.group(1)


def job(job_id: str) -> Job | None:
    """None when Slurm has forgotten the job. Needs no accounting."""
    fields = _SEPARATOR.join(["%T", "%r", "%Z", "%o"])
    result = _call(["squeue", "--noheader", "--states=all", f"--jobs={job_id}", f"--format={fields}"])
    if result.returncode and "Invalid job id" not in result.stderr:
        raise ControllerError(f"squeue failed: {result.stderr.strip()}")
    if result.stdout.count(_SEPARATOR) != 3:
        return None
    state, reason, folder, script = result.stdout.removesuffix("\n").split(_SEPARATOR)
    return Job(state, reason, Path(folder), Path(script))


def cancel(job_id: str) -> None:
    result = _call(["scancel", job_id])
    if result.returncode:
        raise ControllerError(f"scancel failed: {result.stderr.strip()}")


def _call(command: list[str], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    # A user's SQUEUE_PARTITION and the like would hide the very job that is asked about.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ControllerError(f"Slurm gave no answer in {_TIMEOUT_SECONDS} seconds") from None
