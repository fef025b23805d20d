"""sacct, which many clusters lack, and which only ever adds to what a run folder says."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hpcflow.slurm import commands

_FIELDS = "JobID,State,Eligible,Start,ElapsedRaw,AllocTRES,WorkDir"


@dataclass(frozen=True)
class Allocation:
    """One start of a job. A requeued job has several."""

    state: str
    queue_seconds: int | None
    seconds: int
    nodes: int
    cores: int
    gpus: int | None  # None where GPUs are not accounted for
    folder: Path

    def ran_in(self, folder: Path) -> bool:
        """On another cluster, the same id is another job. A sweep's point, and a log, may lie one folder down."""
        return os.path.realpath(self.folder) in (os.path.realpath(folder), os.path.realpath(folder.parent))


def allocations(job_ids: Iterable[str], cluster: str | None = None) -> dict[str, list[Allocation]]:
    """In one question. Empty where there is no accounting, or it does not answer."""
    wanted = ",".join(sorted({job_id for job_id in job_ids if commands.is_job_id(job_id)}))
    found: dict[str, list[Allocation]] = {}
    if not (wanted and shutil.which("sacct") and commands.available()):
        return found
    command = ["sacct", f"--jobs={wanted}", "--allocations", "--duplicates", "--noheader", "--parsable2"]
    command += [f"--clusters={cluster}"] if cluster else []
    with contextlib.suppress(commands.ControllerError):
        lines = commands.call(
            [*command, f"--format={_FIELDS}"], seconds=20, variables={"SLURM_TIME_FORMAT": "%s"}
        ).stdout
        for row in (line.split("|", 6) for line in lines.split("\n") if line.count("|") >= 6):
            job_id, state, eligible, start, elapsed, resources, folder = row
            counts = {name: int(count) for name, count in re.findall(r"([\w/]+)=(\d+)(?:,|$)", resources)}
            waited = int(start) - int(eligible) if start.isdecimal() and eligible.isdecimal() else None
            if elapsed.isdecimal():
                sizes = counts.get("node", 0), counts.get("cpu", 0), counts.get("gres/gpu")
                allocation = Allocation(state.partition(" ")[0], waited, int(elapsed), *sizes, Path(folder))
                found.setdefault(job_id, []).append(allocation)
    return found


def last_state(job_id: str, folder: Path, cluster: str | None = None) -> str | None:
    """Of a job that ran in `folder`: from the controller while it remembers, and then from accounting."""
    if not (commands.available() and commands.is_job_id(job_id)):
        return None
    with contextlib.suppress(commands.ControllerError):
        job = commands.jobs([job_id], commands.on_cluster(cluster)).get(job_id)
        if job and job.ended and os.path.realpath(job.folder) == os.path.realpath(folder):
            return job.state
    own = [one for one in allocations([job_id], cluster).get(job_id, []) if one.ran_in(folder)]
    return own[-1].state if own else None
