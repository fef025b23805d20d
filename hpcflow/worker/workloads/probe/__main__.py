"""One rank of the probe. Its supervisor has examined the node already."""

from typing import Any, Callable, Dict

import numpy as np

from hpcflow.worker.engines import collectives, world
from hpcflow.worker.format import records
from hpcflow.worker.format.conventions import cpu_allowed
from hpcflow.worker.supervision import accelerator


def _convolution(engine: Any) -> bool:
    """Only a convolution makes TensorFlow load cuDNN and check its version."""
    import tensorflow as tf

    def convolve(images: Any) -> Any:
        with tf.device("/cpu:0" if engine.framework.gpu is None else f"/device:{accelerator.device()}:0"):
            return tf.nn.conv2d(images, tf.ones([3, 3, 8, 8]), [1, 1, 1, 1], "VALID")

    result = engine.framework.compile(convolve, (tf.float32, [2, 16, 16, 8]))(np.ones([2, 16, 16, 8], "float32"))
    return bool(np.allclose(result, 3 * 3 * 8))


def _allreduce(engine: Any) -> bool:
    import tensorflow as tf

    average = engine.compile(lambda values: engine.average([values * 1.0])[0], (tf.float32, [1024]))
    return bool(np.allclose(average(np.full(1024, engine.world.rank, "float32")), (engine.world.size - 1) / 2))


def main() -> None:
    everyone = world.join()
    engine = collectives.start(everyone, allow_cpu=True)  # A missing GPU is one of the probe's answers.
    facts: Dict[str, Any] = {"device": engine.device, "cpu_allowed": cpu_allowed(), "checks": {}}
    checks: Dict[str, Callable[[Any], bool]] = {"convolution": _convolution, "allreduce": _allreduce}
    for name, check in checks.items():
        # Written first, because a wrong cuDNN can abort the process.
        facts["checks"][name] = None
        records.write_json(records.output_folder() / records.TRAINING, facts)
        facts["checks"][name] = check(engine)
    records.write_json(records.output_folder() / records.TRAINING, facts)


if __name__ == "__main__":
    with world.leaving_at_once_on_failure():
        main()
