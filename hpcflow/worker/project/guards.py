"""What a user's Python gets that a built-in workload has: a check of its ranks, and checkpoints for its `fit`."""

import sys
import threading
from typing import Any, MutableMapping

from hpcflow.worker import distribute, engines
from hpcflow.worker.keras import hook, own_loops
from hpcflow.worker.supervision import interruption, placement, watchdog


def install() -> None:
    is_joined = placement.planned_workers() > 1
    if is_joined:
        engines.chosen().prepare_script()
        threading.Thread(target=engines.chosen().watch_script, daemon=True).start()
    if distribute.active():
        from hpcflow.worker.distribute import start

        start.install()
    elif is_joined:
        own_loops.watch()
    if is_joined or distribute.asked_for() or interruption.resumable() or watchdog.limit_seconds():
        hook.on_every_fit(_add_callbacks)


def _add_callbacks(model: Any, arguments: MutableMapping[str, Any]) -> None:
    """The modules that it imports need `tf.keras`, which the oldest releases lack."""
    # In graph mode, only the session of the script's own Keras could read the weights.
    if placement.planned_workers() > 1 and getattr(sys.modules.get("tensorflow"), "executing_eagerly", bool)():
        from hpcflow.worker.keras import replicas

        replicas.add_to(model, arguments)
    if interruption.resumable() or watchdog.limit_seconds() or distribute.asked_for():
        from hpcflow.worker.keras import callback

        if interruption.resumable() or watchdog.limit_seconds():
            callback.add_to(model, arguments, checkpoint=interruption.resumable())
        if distribute.asked_for():
            callback.add_log_to(model, arguments)
