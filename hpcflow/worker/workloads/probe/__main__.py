"""One rank of the probe. Its supervisor has examined the node already.

With $HPCFLOW_PROBE `alone` it only tries its GPU, and with `warned` it joins the others and waits for a warning.
"""

import os
import time
from typing import Any, Callable, Dict

import numpy as np

from hpcflow.worker.engines import collectives, world
from hpcflow.worker.format import records
from hpcflow.worker.format.conventions import cpu_allowed
from hpcflow.worker.supervision import accelerator, interruption, placement

_TIMED_BYTES, _TIMED_ROUNDS, _ENOUGH_SECONDS = 2**24, 5, 10


def _convolution(framework: Any) -> bool:
    """Only a convolution makes TensorFlow load cuDNN and check its version."""
    import tensorflow as tf

    def convolve(images: Any) -> Any:
        on_cpu = framework.gpu is None or placement.gpus_are_pretend()
        with tf.device("/cpu:0" if on_cpu else f"/device:{accelerator.device()}:0"):
            return tf.nn.conv2d(images, tf.ones([3, 3, 8, 8]), [1, 1, 1, 1], "VALID")

    result = framework.compile(convolve, (tf.float32, [2, 16, 16, 8]))(np.ones([2, 16, 16, 8], "float32"))
    return bool(np.allclose(result, 3 * 3 * 8))


def _allreduce(engine: Any) -> bool:
    import tensorflow as tf

    average = engine.compile(lambda values: engine.average([values * 1.0])[0], (tf.float32, [1024]))
    return bool(np.allclose(average(np.full(1024, engine.world.rank, "float32")), (engine.world.size - 1) / 2))


def _megabytes_per_second(engine: Any) -> float:
    """Of gradients averaged. They are made on the device and stay there, as a training's do."""
    import tensorflow as tf

    def average(value: Any) -> Any:
        return tf.reduce_mean(engine.average([tf.fill([_TIMED_BYTES // 4], value)])[0])

    compiled = engine.compile(average, (tf.float32, []))
    enough_at = time.monotonic() + _ENOUGH_SECONDS
    float(compiled(np.float32(0)))
    began, rounds, enough = time.monotonic(), 0, False
    while rounds < _TIMED_ROUNDS and not enough:
        # What is averaged says whether any rank has had enough, so that all stop after the same round.
        enough = float(compiled(np.float32(time.monotonic() > enough_at))) > 0
        rounds += 1
    return round(rounds * _TIMED_BYTES / 1e6 / (time.monotonic() - began), 1)


def _check(device: str, checks: Dict[str, Callable[[], bool]]) -> None:
    facts: Dict[str, Any] = {"device": device, "cpu_allowed": cpu_allowed(), "checks": {}}
    for name, check in checks.items():
        # Written first, because a wrong cuDNN can abort the process.
        facts["checks"][name] = None
        records.add_training_facts(**facts)
        facts["checks"][name] = check()
    records.add_training_facts(**facts)


def _alone() -> None:
    collectives.prepare()
    from hpcflow.worker.training import frameworks

    framework = frameworks.start(placement.local_rank(), placement.cores())
    _check(collectives.device_of(framework, allow_cpu=True), {"convolution": lambda: _convolution(framework)})


def _together() -> None:
    everyone = world.join()
    engine = collectives.start(everyone, allow_cpu=True)  # A missing GPU is one of the probe's answers.
    _check(
        engine.device, {"convolution": lambda: _convolution(engine.framework), "allreduce": lambda: _allreduce(engine)}
    )
    if everyone.size > 1:
        records.add_training_facts(allreduce_mb_per_second=_megabytes_per_second(engine))


def _warned() -> None:
    """As a training listens: after MPI has started, which may set handlers of its own."""
    world.join()
    listener = interruption.Listener()
    records.add_training_facts(warned=False)
    while listener.heard is None:
        time.sleep(0.2)
        listener.look_for_warning()
    if listener.heard != "SIGUSR2":
        raise SystemExit("stopped before any warning came")
    records.add_training_facts(warned=True)


if __name__ == "__main__":
    with world.leaving_at_once_on_failure():
        {"alone": _alone, "warned": _warned}.get(os.environ.get("HPCFLOW_PROBE", ""), _together)()
