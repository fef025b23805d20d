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
from hpcflow.worker.supervision import interruption, placement

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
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
        self._read_at = -float("inf")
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
            statuses = self._attempt.glob(f"worker_*/{records.STATUS}")
            if any(records.read_own_json(path).get("state") in ("completed", "interrupted") for path in statuses):
                return
        self.stop()

    def read_files(self, now: bool = False) -> None:
        """job.txt's shell passes its signals on in files, since no mpiexec forwards both USR2 and TERM."""
        # srun's tasks are signalled by Slurm too, so a large job need not keep its file server busy.
        seldom = self._under_srun and placement.rank() != 0
        if seldom and not now and time.monotonic() - self._read_at < records.HEARTBEAT_SECONDS:
            return
        self._read_at = time.monotonic()
        with contextlib.suppress(OSError):
            if (self._attempt / records.WARNED).exists():
                self._note_warning()
            # A job whose folder has been deleted could be neither found nor cancelled.
            if (self._attempt / records.STOP).exists() or not self._folder.exists():
                self.stop()

    def heed_peers(self) -> None:
        """srun ends the other ranks of one that fails; mpiexec does so only for those that have joined MPI."""
        with contextlib.suppress(OSError):
            if not self._under_srun and records.first_to_end_file(self._attempt).exists():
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
                (self._folder / records.WARNED).touch()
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
        first = records.last_lines(records.first_to_end_file(self._attempt), 1)
        with contextlib.suppress(OSError, ValueError):
            peer = records.worker_folder(self._attempt, int(first))
            return records.read_own_json(peer / records.STATUS).get("state") == "failed"
        return False
