"""One rank of .ci/gpu: `gpu_load.py FRAMEWORK` checks a convolution, and keeps its card busy until it is warned."""

import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement

SHAPE, KERNEL = (64, 64, 64, 32), (3, 3, 32, 32)
BUSY_SECONDS = 25  # The supervisor asks nvidia-smi every ten.
Step = tuple[bool, Callable[[], float]]  # whether it is on a GPU, and a step that returns a pixel of the result


def with_tensorflow() -> Step:
    import tensorflow as tf

    images, kernel = tf.ones(SHAPE), tf.ones(KERNEL)
    # XLA needs libdevice for exp, as Keras's optimizers do.
    step = tf.function(lambda x: tf.nn.conv2d(tf.exp(x - 1), kernel, 1, "VALID"), jit_compile=True)
    return "GPU" in images.device, lambda: float(step(images)[0, 0, 0, 0])


def with_jax() -> Step:
    import jax

    images, kernel = jax.numpy.ones(SHAPE), jax.numpy.ones(KERNEL)
    step = jax.jit(
        lambda x: jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC"))
    )
    return jax.default_backend() == "gpu", lambda: float(step(images)[0, 0, 0, 0])


def with_torch() -> Step:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.ones(SHAPE, device=device).permute(0, 3, 1, 2)
    kernel = torch.ones(KERNEL, device=device).permute(3, 2, 0, 1)
    return device == "cuda", lambda: float(torch.nn.functional.conv2d(images, kernel)[0, 0, 0, 0])


def main(framework: str) -> None:
    cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = cards[placement.local_rank()]
    heard: list[Any] = []
    signal.signal(signal.SIGUSR2, lambda *_: heard.append(True))
    on_gpu, step = {"tensorflow": with_tensorflow, "jax": with_jax, "torch": with_torch}[framework]()
    records.add_training_facts(on_gpu=on_gpu, right=abs(step() - 3 * 3 * 32) < 1)
    began = time.monotonic()
    while not heard and time.monotonic() - began < BUSY_SECONDS + 15:
        step()
        if time.monotonic() - began > BUSY_SECONDS:  # as job.txt's shell does when it is warned
            (records.output_folder().parent / records.WARNED).touch()
    records.add_training_facts(warned=bool(heard))


if __name__ == "__main__":
    main(sys.argv[1])
