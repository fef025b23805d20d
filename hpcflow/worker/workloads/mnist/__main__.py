"""One rank of the mnist workload."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Sequence

from hpcflow.worker.engines import collectives, priority, world
from hpcflow.worker.training.dataset import InMemory
from hpcflow.worker.training.schedule import Settings
from hpcflow.worker.workloads.mnist import arguments, staging


def main(words: Sequence[str]) -> None:
    options = arguments.parse(words)
    cnn, everyone = options.model == "cnn", world.join()
    with ThreadPoolExecutor(1) as meanwhile:
        loading = meanwhile.submit(staging.load, options.data)
        engine = collectives.start(everyone, options.allow_cpu, threads=None if cnn else 1)
    if engine.device == "CPU" and everyone.size > 1:  # A step sends its gradients at its end, so no overlap is lost.
        priority.lower(engine.polling_threads)
    # TensorFlow takes seconds to import, and a job of the wrong size should not wait for it.
    from hpcflow.worker.training.loop import Training
    from hpcflow.worker.workloads.mnist import models

    data = loading.result()
    # OSC's example holds back the first 5,000 of the 60,000 training images.
    train = slice(0 if cnn else len(data.train_labels) // 12, None)
    test = slice(options.test_examples)
    data = data._replace(
        train_images=data.train_images[train],
        train_labels=data.train_labels[train],
        test_images=data.test_images[test],
        test_labels=data.test_labels[test],
    )
    settings = Settings(options.epochs, options.batch_size, options.learning_rate, options.seed)
    if cnn:
        settings = settings._replace(momentum=0.9, decay="cosine", gradient_limit=2.0, steps_per_call=20)
    else:
        settings = settings._replace(steps_per_call=110)
    Training(engine, options.model, models.CNN if cnn else models.SOFTMAX, InMemory(data), settings).run()


if __name__ == "__main__":
    with world.leaving_at_once_on_failure():
        main(sys.argv[1:])
