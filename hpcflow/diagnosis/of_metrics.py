"""What a run's metrics say of it."""

from dataclasses import replace

from hpcflow.diagnosis import Diagnosis
from hpcflow.logfiles.signatures import causes
from hpcflow.results.metrics import Metrics

_CAUSE = "loss-diverged"
# They end a job whatever its loss, and to start it again would only waste more time.
_GIVE_WAY = ("none", "unknown", "time-limit", "cancelled", "preempted", _CAUSE)


def with_divergence(found: Diagnosis, metrics: Metrics) -> Diagnosis:
    """`found` is what its state and its logs have shown."""
    divergence = metrics.divergence
    if not divergence:
        return found
    is_own_check = found.cause == "refused" and not metrics.folder.plan.task.users_code
    if not (found.cause in _GIVE_WAY or is_own_check):
        return replace(found, message=f"{found.message}. Also, the training diverged: {divergence}")
    message = f"the training diverged: {divergence}"
    if found.cause == "none":
        message += f", though the job {'completed' if metrics.result.finished else 'is still running'}"
    elif not (is_own_check or found.cause == _CAUSE):
        message += f". Then {found.message}"
    is_alone = not all(history.divergence for history in metrics.workers if history.last)
    fix = found.fix if is_own_check else causes()[_CAUSE].fix
    return Diagnosis(_CAUSE, message, divergence.since.worker if is_alone else None, found.evidence, fix, found.place)
