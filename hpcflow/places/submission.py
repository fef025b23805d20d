"""One handing of a job.txt to a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hpcflow import interrupts
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lookup import Found


@dataclass(frozen=True)
class Submission:
    home: Found  # Its job.txt is the one that is started.
    runs: list[RunFolder]  # those that it is to start
    via: str = "sbatch"
    after: str | None = None  # the jobs that must succeed first
    data_checked: bool = False  # a moment ago, so that setup.sh need not read it again

    @property
    def points(self) -> list[int]:
        """Empty for a run by itself."""
        return [index for run in self.runs if (index := self.home.index_of(run)) is not None]

    @property
    def suffixes(self) -> dict[RunFolder, str]:
        """What follows an array's id, in that of each run."""
        return dict(zip(self.runs, [f"_{index}" for index in self.points] or [""], strict=True))

    def recorded(self, start: Callable[[], str | tuple[str, str | None]], numbered: bool = False, **more: Any) -> str:
        """Calls `start`, and notes in each run the job id that it returns, with the run's suffix if `numbered`.

        It may return the name of the job's cluster too.
        """
        attempts_before = {run: len(run.attempts()) for run in self.runs}
        with interrupts.held():  # A job that is not recorded could not be found again.
            started = start()
            job_id, cluster = (started, None) if isinstance(started, str) else started
            more |= {"cluster": cluster} if cluster else {}
            for run, suffix in self.suffixes.items():
                run.record_submission(job_id + suffix if numbered else job_id, attempts_before[run], **more)
        return job_id
