"""What every kind of transport answers."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from hpcflow.places.returns import Need
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.submission import Submission
from hpcflow.runs.folder import RunFolder

Ask = Callable[[Jobs], list[JobState]]


class Transport(Protocol):
    is_copy: bool  # The folder here is not the one that the job writes in.
    mounts: bool = False  # The job sees no path of the user's, so its data is sent along.

    def push(self, submission: Submission) -> None:
        """Put all that the job needs where it will look for it."""

    def bring(self, folder: RunFolder, is_wanted: Callable[[str], bool]) -> list[Path]:
        """Any of the files below its top folder, by their names there. Returns where they are now."""
        return []

    def pull(self, jobs: Jobs, need: Need, ask: Ask) -> list[JobState]:
        """Their states, from `ask` unless they are known, once the files for the `need` are here."""
