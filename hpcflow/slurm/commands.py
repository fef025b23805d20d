"""sbatch, squeue and scancel."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpcflow.findings import HpcflowError, InputError, Unanswered

# Slurm keeps adding states, so any that is not listed here counts as unfinished.
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
_TIMEOUT_SECONDS = 120
_SEPARATOR = "\x1f"  # Paths may hold blanks and bars.
Caller = Callable[[list[str]], subprocess.CompletedProcess[str]]


class ControllerError(Unanswered):
    def __init__(self, message: str) -> None:
        super().__init__("slurm", message, "try again when `scontrol ping` says that the controller is up")


@dataclass(frozen=True)
class Job:
    state: str
    reason: str
    start: str | None  # for a waiting job, Slurm's estimate
    folder: Path
    script: Path

    @property
    def ended(self) -> bool:
        # A preempted job that is requeued goes back to PENDING at once.
        return self.state in _ENDED or self.state == "PREEMPTED"


class Submitted(NamedTuple):
    job_id: str
    cluster: str | None  # named where the job was sent to one of several behind this login


def on_cluster(cluster: str | None, through: Caller | None = None) -> Caller:
    """Has squeue and scancel ask that cluster. "" is this machine's own, and None whichever $SLURM_CLUSTERS names."""

    def ask(command: list[str]) -> subprocess.CompletedProcess[str]:
        if cluster:
            command = [command[0], f"--clusters={cluster}", *command[1:]]
        elif cluster == "" and not through and "SLURM_CLUSTERS" in os.environ:
            command = ["env", "-u", "SLURM_CLUSTERS", *command]
        return (through or call)(command)

    return ask


def is_job_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(_[0-9]+)?", text))


def available() -> bool:
    """Whether this machine belongs to a cluster. One that has Slurm only for the sandbox does not."""
    if not all(map(shutil.which, ("sbatch", "srun", "squeue", "scontrol"))):
        return False
    return "SLURM_CONF" in os.environ or os.path.exists("/etc/slurm/slurm.conf") or _finds_a_configuration()


@functools.cache
def _finds_a_configuration() -> bool:
    """It may be compiled in at another path, or come from a server. A controller that is down still has one."""
    return "Could not establish a configuration source" not in call(["scontrol", "ping"]).stderr


def sbatch_command(directives: Container[str]) -> list[str]:
    """sbatch, without the variables that would overrule a script's directives or leak in from an enclosing job."""
    kept = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"}
    kept |= set() if "clusters" in directives else {"SLURM_CLUSTERS", "SBATCH_CLUSTERS"}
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


def submit(script: Path, options: Sequence[str] = (), variables: dict[str, str] | None = None) -> Submitted:
    """Submit a script from inside its own folder."""
    return submitted(
        call([*_sbatch_for(script), "--parsable", *options, script.name], script.parent, variables=variables)
    )


def submitted(result: subprocess.CompletedProcess[str]) -> Submitted:
    """Of what `sbatch --parsable` said."""
    job_id = re.search(r"(?m)^(\d+)(?:;(\S*).*)?$", result.stdout)
    if result.returncode or not job_id:
        raise refusal(result.stderr or result.stdout)
    return Submitted(job_id[1], job_id[2])


def trial(script: Path) -> None:
    """Would Slurm take it? Worth knowing before minutes go into building an environment."""
    judge_trial(tried(script))


def tried(script: Path) -> subprocess.CompletedProcess[str]:
    return call([*_sbatch_for(script), "--test-only", script.name], script.parent)


def judge_trial(result: subprocess.CompletedProcess[str]) -> None:
    if result.returncode and re.search(r"Unable to contact slurm|timed out|Zero Bytes", result.stderr):
        raise ControllerError(f"Slurm's controller did not answer: {' '.join(result.stderr.split())}")
    # A job may well wait for a partition or for nodes that are down now.
    if result.returncode and not re.search(r"Required (partition|node) not available|nodes are busy", result.stderr):
        raise refusal(result.stderr)


def _sbatch_for(script: Path) -> list[str]:
    if script.stat().st_size > 2**22:
        raise InputError("run", f"{script} is larger than the limit of 4 MiB", "do not put data in the batch script")
    text = script.read_text(encoding="utf-8", errors="replace")
    return sbatch_command(re.findall(r"(?m)^#SBATCH\s+--([\w-]+)", text))


def jobs(job_ids: Iterable[str], through: Caller | None = None) -> dict[str, Job]:
    """In one question, and without accounting. A job that Slurm has forgotten is missing."""
    # An array's tasks come together.
    wanted = ",".join(sorted({job_id.partition("_")[0] for job_id in job_ids if is_job_id(job_id)}))
    return _listed(["--states=all", f"--jobs={wanted}"], through) if wanted else {}


def own_waiting_jobs() -> dict[str, Job]:
    return _listed(["--all", "--states=PENDING", f"--user={os.getuid()}"], None)


def own_jobs() -> dict[str, Job]:
    return _listed(["--all", f"--user={os.getuid()}"], None)


def _listed(which: list[str], through: Caller | None) -> dict[str, Job]:
    fields = _SEPARATOR.join(["%i", "%T", "%r", "%S", "%Z", "%o"])
    result = (through or call)(["squeue", "--noheader", "--array", *which, f"--format={fields}"])
    if result.returncode and "Invalid job id" not in result.stderr:
        raise ControllerError(f"Slurm's controller did not answer: {' '.join(result.stderr.split())}")
    rows = [line.split(_SEPARATOR) for line in result.stdout.split("\n") if line.count(_SEPARATOR) == 5]
    return {
        job_id: Job(state, reason, start if start[:1].isdecimal() else None, Path(folder), Path(script))
        for job_id, state, reason, start, folder, script in rows
    }


def cancel(job_ids: Iterable[str], through: Caller | None = None) -> None:
    result = (through or call)(["scancel", *job_ids])
    if result.returncode:
        raise ControllerError(f"the job was not cancelled: {' '.join(result.stderr.split())}")


def call(
    command: list[str],
    cwd: Path | None = None,
    seconds: int = _TIMEOUT_SECONDS,
    variables: dict[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    # A user's SQUEUE_PARTITION and the like would hide the very job that is asked about.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_", "SACCT_", "SLURM_TIME_FORMAT"))
    }
    try:
        return subprocess.run(
            command,
            cwd=cwd,
            env=environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise ControllerError(f"Slurm gave no answer in {seconds} seconds") from None
