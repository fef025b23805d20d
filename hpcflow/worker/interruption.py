"""How training hears that its time is up, and tells its supervisor that it has saved its work."""

import signal
from typing import Any, Dict, Optional

from hpcflow.worker import records

EXIT_STATUS = 75  # EX_TEMPFAIL
# Asking the other ranks costs as much as a small model's step.
STEPS_BETWEEN_QUESTIONS = 10


class Interrupted(SystemExit):
    """Leaves a script without running what follows its training."""


class Listener:
    """USR2 is Slurm's warning of the time limit; TERM comes with preemption and cancellation."""

    def __init__(self) -> None:
        self.heard: Optional[str] = None
        self._before: Dict[int, Any] = {
            number: signal.signal(number, self._hear) for number in (signal.SIGUSR2, signal.SIGTERM)
        }
        if (records.output_folder() / records.WARNED).exists():
            self.heard = "SIGUSR2"

    def _hear(self, number: int, _: Any) -> None:
        self.heard = signal.Signals(number).name

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def leave(self) -> None:
        """Call it on every rank, once the checkpoint is written."""
        # This rank's own signal may be yet to come. Python drops its handlers as it exits, so that would kill it,
        # and leave the others waiting in MPI_Finalize.
        self._before = dict.fromkeys(self._before, signal.SIG_IGN)
        self.close()
        records.write_json(records.output_folder() / records.INTERRUPTED, {"signal": self.heard})
        raise Interrupted(EXIT_STATUS)
