"""What a supervisor has been told, by signals or by files, and how it passes that on to its command.

Under Slurm's default, proctrack/cgroup, only a task's own process is signalled, so nothing may be taken to have
reached the command by itself. Elsewhere it hears a signal twice, which does no harm.
"""

import contextlib
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Optional

from hpcflow.worker.format import processes, records
from hpcflow.worker.format.conventions import STOP_GRACE_SECONDS, warning_seconds
from hpcflow.worker.supervision import interruption, news, placement

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_ONE_FINISHED = "one_finished"  # in the attempt's folder
_UNHEARD_SECONDS = 30  # for a task that ignores the warning, in case it is about to finish


class Orders:
    """The handlers only take notes: one that took a lock could wait for its own thread."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._attempt = folder, folder.parent
        self._under_srun = placement.launcher() == "srun"
        self.stop_asked_at: Optional[float] = None
        self.warned_at: Optional[float] = None
        self.orphaned = False
        self.ended_for_requeue = False  # by us, after the warning
        self.answers_warning = False  # with a handler that the script has set
        self._warning_heard = self._stop_sent = False
        self.news = news.of_supervisor(self._attempt)
        self._folder_seen_at = time.monotonic()
        self._peer_has_failed: Optional[bool] = None
        signal.signal(signal.SIGUSR2, self._note_warning)
        signal.signal(signal.SIGTERM, self.stop)
        signal.signal(signal.SIGINT, self.stop)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN if self._under_srun else self._note_gone)
        signal.signal(signal.SIGHUP, self._note_orphaned if self._under_srun else self.stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        processes.signal_when_orphaned(signal.SIGHUP)

    @property
    def ending(self) -> bool:
        return self.stop_asked_at is not None or self.orphaned

    def stop(self, *_: Any) -> None:
        self.stop_asked_at = self.stop_asked_at or time.monotonic()

    def _note_warning(self, *_: Any) -> None:
        self.warned_at = self.warned_at or time.monotonic()

    def _note_orphaned(self, *_: Any) -> None:
        self.orphaned = self.stop_asked_at is None

    def _note_gone(self, *_: Any) -> None:
        """MPICH's mpiexec announces with USR1 that another rank has gone, even one that has simply finished."""
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Either answer stands, however many more ranks go.
        with contextlib.suppress(OSError, ValueError):
            if news.appeared(self._attempt / _ONE_FINISHED):
                return
            # Only if neither file could be written does a rank have to read the status of all.
            failed = records.first_to_end_file(self._attempt).exists()
            statuses = () if failed else self._attempt.glob(f"worker_*/{records.STATUS}")
            if any(records.read_own_json(path).get("state") in ("completed", "interrupted") for path in statuses):
                return
        self.stop()

    def note_finished(self) -> None:
        """For the other ranks' `_note_gone`."""
        if placement.launcher() == "mpich" and not placement.alone():
            with contextlib.suppress(OSError):
                (self._attempt / _ONE_FINISHED).touch(exist_ok=False)

    def read_files(self, now: bool = False) -> None:
        """job.txt's shell passes its signals on in files, since no mpiexec forwards both USR2 and TERM."""
        has_looked = self.news.update(self._pause_seconds(), now)
        if self.news.has(news.WARNED):
            self._note_warning()
        if self.news.has(news.STOP):
            self.stop()
        if has_looked or time.monotonic() - self._folder_seen_at > records.HEARTBEAT_SECONDS:
            self._folder_seen_at = time.monotonic()
            with contextlib.suppress(OSError):
                if not self._folder.exists():  # A job whose folder was deleted could be neither found nor cancelled.
                    self.news.close()
                    self.stop()

    def _pause_seconds(self) -> float:
        """Between looks, for a rank that no other looks for. srun's tasks are signalled by Slurm too."""
        if not self._under_srun or placement.rank() == 0:
            return 0.2
        return 1.0 if self.news.is_followed else records.HEARTBEAT_SECONDS

    def heed_peers(self) -> None:
        """srun ends the other ranks of one that fails; mpiexec does so only for those that have joined MPI."""
        if not self._under_srun and self.news.has(news.FIRST_TO_END):
            self.stop()

    def pass_on(self, child: "subprocess.Popen[bytes]") -> None:
        if self.warned_at is not None:
            self._pass_on_warning(child, time.monotonic() - self.warned_at)
        if self.orphaned:
            child.kill()
        elif self.stop_asked_at is None:
            return
        elif time.monotonic() - self.stop_asked_at > STOP_GRACE_SECONDS or self._a_peer_has_failed():
            child.kill()
        elif not self._stop_sent:
            self._stop_sent = True
            processes.send(child.pid, signal.SIGTERM, signal.SIGCONT)

    def _pass_on_warning(self, child: "subprocess.Popen[bytes]", seconds_since: float) -> None:
        if not self._warning_heard:  # A script that is still starting gets it once it listens.
            with contextlib.suppress(OSError):
                if not self.news.training_is_warned:
                    (self._folder / records.WARNED).touch()
                    self.news.training_is_warned = True
                self._warning_heard = processes.catches(child.pid, signal.SIGUSR2)
                self.answers_warning = self._warning_heard and not (self._folder / records.LISTENING).exists()
            if self._warning_heard:
                processes.send(child.pid, signal.SIGUSR2)
        if interruption.resumable() and not self.ending:
            ahead = warning_seconds(interruption.time_limit_seconds())
            patience = max(ahead / 2, ahead - 2 * STOP_GRACE_SECONDS)
            if seconds_since > (patience if self._warning_heard else min(patience, _UNHEARD_SECONDS)):
                self.ended_for_requeue = True
                self.stop()

    def _a_peer_has_failed(self) -> bool:
        """Then this rank waits for it in a collective, and will save nothing however long it is given."""
        # A signal may come before the news does, so the first look does not wait for that.
        if self._peer_has_failed is None and (not self._stop_sent or self.news.may_have(news.FIRST_TO_END)):
            first = records.last_lines(records.first_to_end_file(self._attempt), 1)
            with contextlib.suppress(OSError, ValueError):
                peer = records.worker_folder(self._attempt, int(first))
                state = records.read_own_json(peer / records.STATUS).get("state")
                self._peer_has_failed = {"failed": True, "stopped": False}.get(str(state))
        return bool(self._peer_has_failed)
