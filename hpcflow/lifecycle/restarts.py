"""What somebody who waits is told when the job goes back into the queue."""

from datetime import timedelta

from hpcflow.findings import warning
from hpcflow.runs.folder import Attempt, RunFolder, read_json
from hpcflow.slurm.times import format_time
from hpcflow.worker.format import records

_SIGNS_OF_TRAINING = (records.STEPPED, records.METRICS, records.PROGRESS)


class Restarts:
    """Tells once of each attempt that is requeued, and of the attempt that follows it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._told = folder, False
        self._attempt: Attempt | None = None

    def on_start(self, attempt: Attempt) -> list[str]:
        if attempt == self._attempt:
            return []
        # Slurm can kill a requeued job before it has recorded its end.
        lines = [*self._requeued(self._attempt), f"Attempt {attempt.number} starts."] if self._attempt else []
        self._attempt, self._told = attempt, False
        return lines

    def on_end(self, attempt: Attempt) -> list[str]:
        # Until the attempt has ended, job.txt may still decide against a requeue.
        return self._requeued(attempt) if attempt.ended else []

    def _requeued(self, attempt: Attempt) -> list[str]:
        if self._told or not (self._folder.plan.directives and attempt.requeued):
            return []
        self._told = True
        notes = [read_json(path) or {} for path in attempt.path.glob(f"worker_*/{records.INTERRUPTED}")]
        at_limit = any(note.get("signal") == "SIGUSR2" for note in notes)
        how = "stopped at its time limit" if at_limit else "was stopped"
        saved = " and saved its work" if any(note.get("saved") for note in notes) else ""
        lines = [f"Attempt {attempt.number} {how}{saved}. The job went back into the queue."]
        # Only a worker that answered the warning itself has `saved` in its note.
        if at_limit and not any("saved" in note for note in notes) and self._never_trained(attempt):
            message = f"attempt {attempt.number} reached its time limit before hpcflow saw a training step"
            lines.append(str(warning("job", message, self._more_time())))
        return lines

    def _never_trained(self, attempt: Attempt) -> bool:
        """hpcflow sees the steps of a built-in workload and of a Keras `fit`. Other code may make progress unseen."""
        plan = self._folder.plan
        is_keras = plan.script and plan.script.fits and {"tensorflow", "keras"} & set(plan.script.frameworks)
        if plan.inputs or (plan.task.users_code and not is_keras):
            return False
        return not any((attempt.worker(0) / name).exists() for name in _SIGNS_OF_TRAINING)

    def _more_time(self) -> str:
        plan, run = self._folder.plan, self._folder.shell_path
        limit = plan.time_limit_minutes or 0
        longer = min(2 * limit, plan.longest_minutes or 2 * limit)
        if longer <= limit:
            return "make the job start its training sooner, or use a partition that allows more time"
        time = format_time(timedelta(minutes=longer))
        return (
            f"if this happens again, give it more time: hpcflow cancel {run}, then: hpcflow resume {run} --time {time}"
        )
