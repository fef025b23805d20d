"""What transports share whose folder here is a copy: knowing what has been fetched, and doing without an answer."""

import logging
from pathlib import Path

from hpcflow.findings import HpcflowError, Unanswered, warning
from hpcflow.places.returns import Need
from hpcflow.places.state import Jobs, JobState
from hpcflow.places.transport import Ask, Transport
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.mirror import Mirror

States = dict[RunFolder, JobState]
_AS_IT_WAS = "showing what was last fetched"
_told: dict[Path, str] = {}  # Whoever follows a job asks every few seconds, and hears of each outage once.


class Copy(Transport):
    is_copy = True
    most = Need.PRODUCTS

    def fetch(self, states: States, need: Need, last: bool) -> None:
        """The runs have one top folder. It is the `last` time if none of them will write any more."""
        raise NotImplementedError

    def is_done(self, folder: RunFolder) -> bool:
        """Whether the files here show that nothing more will be written, though the scheduler still has the job."""
        return False

    def doubts(self, folder: RunFolder) -> bool:
        """Whether an ending that the first release recorded for it should be asked about again."""
        return False

    def pull(self, jobs: Jobs, need: Need, ask: Ask) -> list[JobState]:
        groups: dict[Path, list[tuple[RunFolder, str]]] = {}
        for folder, job_id in jobs:
            groups.setdefault(folder.top, []).append((folder, job_id))
        known: States = {}
        for top, group in groups.items():
            known |= self._pull(Mirror(top), group, min(need, self.most), ask)
        return [known[folder] for folder, _ in jobs]

    def _pull(self, mirror: Mirror, jobs: Jobs, need: Need, ask: Ask) -> States:
        endings = {folder: mirror.ending_of(job_id) for folder, job_id in jobs}
        settled = {folder: JobState("ended", ending) for folder, ending in endings.items() if ending is not None}
        # The first release fetched everything before it recorded an ending, and kept no levels.
        levels = mirror["has"] or {}
        behind = {one: settled[one] for one, job_id in jobs if one in settled and levels.get(job_id, need) < need}
        open_ones = [(folder, job_id) for folder, job_id in jobs if folder not in settled]
        doubted = [
            (one, job_id) for one, job_id in jobs if one in settled and job_id not in levels and self.doubts(one)
        ]
        asking = open_ones + doubted
        try:
            asked = dict(zip((folder for folder, _ in asking), ask(asking), strict=True)) if asking else {}
            for folder, _ in doubted:
                if asked[folder] == JobState("ended"):  # By now the scheduler has forgotten how.
                    asked[folder] = settled[folder]
            if asked or behind:
                self._bring(mirror, asked | behind, need)
            _told.pop(mirror.path, None)
        except HpcflowError as failure:
            if open_ones and (not isinstance(failure, Unanswered) or failure.refused):
                raise
            said = f"{failure.finding.message}; {_AS_IT_WAS}"
            more = ", and some of its files are missing" if behind else ""
            more += ", and it is not confirmed that the job has ended" if doubted else ""
            if _told.get(mirror.path) != said + more:
                _told[mirror.path] = said + more
                logging.getLogger("hpcflow").warning("%s", warning("run", said + more, failure.finding.fix))
            asked = {one: _unheard(one, bool(mirror["reply_awaited"]), said) for one, _ in open_ones}
        return settled | asked

    def _bring(self, mirror: Mirror, states: States, need: Need) -> None:
        ids = {folder: job_id for folder in states if (job_id := folder.latest()[0])}
        attempts = {folder: len(folder.attempts()) for folder in ids}
        done = {folder for folder in ids if states[folder].phase == "ended" or self.is_done(folder)}
        self.fetch(states, need, last=len(done) == len(states))
        levels, endings = dict(mirror["has"] or {}), dict(mirror["ended"] or {})
        for folder, job_id in ids.items():
            if len(folder.attempts()) != attempts[folder]:  # It has started again.
                levels.pop(job_id, None)
            if states[folder].phase == "ended":
                endings[job_id] = states[folder].detail
            elif states[folder].phase != "unknown" and job_id not in levels:  # The first release was mistaken.
                endings.pop(job_id, None)
            if job_id in endings or (folder in done and len(folder.attempts()) == attempts[folder]):
                levels[job_id] = max(levels.get(job_id, 0), int(need))
        if (levels, endings) != (mirror["has"] or {}, mirror["ended"] or {}):
            mirror.update(has=levels, ended=endings)


def _unheard(folder: RunFolder, reply_awaited: bool, said: str) -> JobState:
    job_id, attempt = folder.latest()
    if reply_awaited:  # There may be a newer job than any that the files here tell of.
        return JobState("pending", said, stale=True, uploading=True)
    if not (job_id or attempt):
        return JobState("unknown", said)
    return JobState("running" if attempt and not attempt.requeued else "pending", said, stale=True)
