"""What a user's Python gets that a built-in workload has: a check of its ranks, and checkpoints for its `fit`."""

import threading

from hpcflow.worker import engines
from hpcflow.worker.keras import hook
from hpcflow.worker.supervision import interruption, placement, watchdog


def install() -> None:
    if placement.planned_workers() > 1:
        engines.chosen().prepare_script()
        threading.Thread(target=engines.chosen().watch_script, daemon=True).start()
    if interruption.resumable() or watchdog.limit_seconds():
        hook.add_callback_to_every_fit(checkpoint=interruption.resumable())
