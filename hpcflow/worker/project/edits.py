"""Finds the files that have changed while the job waited, and decides which version of each it is to read."""

import contextlib
import filecmp
import os
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from hpcflow.worker.format import folders, records
from hpcflow.worker.project.layout import Layout

_CLOCKS_APART_SECONDS = 600  # The launcher's and the file server's.


class Edits(NamedTuple):
    as_submitted: Dict[str, Optional[List[int]]]  # each with its stamp now
    as_now: List[str]
    not_copied: List[str]

    def in_words(self) -> List[str]:
        """Of Python's own files nothing needs saying, since they are always imported from the copy."""
        notes, settings = [], [name for name in self.as_submitted if not name.endswith(".py")]
        if settings:
            notes.append(
                f"{_some(settings)} changed while the job waited. Python reads the submitted version, "
                "but any other program reads the new version"
            )
        if self.as_now:
            notes.append(
                f"{_some(self.as_now)} changed while an earlier job was running, and may be its output, "
                "so this job reads the new version and not the one in code/"
            )
        if self.not_copied:
            notes.append(
                f"{_some(self.not_copied)} changed while the job waited, and had not been copied, "
                "so the job reads the new version"
            )
        return notes


def _some(names: List[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def stamp(path: str) -> Optional[List[int]]:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return [facts.st_mtime_ns, facts.st_size]


def since_submission(layout: Layout, attempt: Path) -> Edits:
    edits = Edits({}, [], [])
    if layout.live is None:
        return edits
    spans = list(_earlier_jobs(layout.run, attempt))
    for name in layout.files:
        original = f"{layout.live}/{name}"
        if _differs(original, f"{layout.code}/{name}", layout.record["taken"]):
            now = stamp(original)
            by_a_job = now and any(start <= now[0] <= end for start, end in spans)
            if by_a_job and not folders.SOURCE.match(name):
                edits.as_now.append(name)
            else:
                edits.as_submitted[name] = now
    for name in (name for names in layout.record["left_out"].values() for name in names):
        is_input = not (name.endswith("/") or folders.is_output(os.path.basename(name)))
        now = stamp(f"{layout.live}/{name}") if is_input and not folders.is_secret(os.path.basename(name)) else None
        if now and now[0] > layout.record["taken"] * 1e9 and not any(start <= now[0] <= end for start, end in spans):
            edits.not_copied.append(name)
    return edits


def _differs(original: str, copy: str, taken: float) -> bool:
    try:
        if os.stat(original).st_ctime < taken - _CLOCKS_APART_SECONDS:
            return False
        return not filecmp.cmp(original, copy, shallow=False)
    except OSError:
        return os.path.exists(copy)


def _earlier_jobs(run: Path, attempt: Path) -> Iterator[Tuple[int, int]]:
    """When this run's earlier attempts ran, and those of the runs that it comes after, by the file server's clock."""
    runs = [run]
    for one in runs:
        with contextlib.suppress(OSError, ValueError):
            runs += [
                Path(name)
                for name in records.read_own_json(one / folders.AFTER).get("runs", [])
                if Path(name) not in runs
            ]
        for earlier in one.glob("attempt_*"):
            start = stamp(str(earlier / "attempt.json"))
            ended = stamp(str(earlier / "exit_code"))
            heard = stamp(str(records.worker_folder(earlier, 0) / records.STATUS))
            if start and earlier != attempt and (ended or heard):
                # One that was killed may have gone on until its next heartbeat.
                yield start[0], ended[0] if ended else (heard or start)[0] + records.HEARTBEAT_SECONDS * 10**9
