"""One rank of the finetune workload."""

import os
import sys
from pathlib import Path
from typing import Sequence

from hpcflow.worker import engines, image_files, records, world
from hpcflow.worker.options import located
from hpcflow.worker.resnet import files
from hpcflow.worker.schedule import Settings
from hpcflow.worker.workloads.finetune import arguments, staging

_TRAINED = {"head": ("classifier",), "last": ("classifier", "resnet.encoder.stages.3"), "all": ("",)}


def main(words: Sequence[str]) -> None:
    options = arguments.parse(words)
    classes = image_files.classes_in(located(options.data), options.validation)
    weights = files.read_weights(staging.weights_file(options.weights, Path(os.environ["HPCFLOW_CACHE_DIR"])))
    engine = engines.start(world.join(), options.allow_cpu)
    from hpcflow.worker.resnet import network
    from hpcflow.worker.training import Training
    from hpcflow.worker.workloads.finetune.feed import ImageFiles

    model = network.pretrained(weights, len(classes.names), lambda name: name.startswith(_TRAINED[options.layers]))
    settings = Settings(options.epochs, options.batch_size, options.learning_rate, options.seed, rate_per_worker=False)
    settings = settings._replace(momentum=0.9, decay="cosine", gradient_limit=1.0)
    feed = ImageFiles(classes, engine, options.image_size)
    training = Training(engine, f"finetune-{options.layers}", model, feed, settings)
    training.run()
    if engine.world.rank == 0:
        trained = files.Classifier(training.weights(), classes.names, options.image_size)
        files.write(records.run_folder() / files.FOLDER, trained)
        print(f"saved the model, for {len(classes.names)} classes, in the run's folder {files.FOLDER}/")


if __name__ == "__main__":
    with world.leaving_at_once_on_failure():
        main(sys.argv[1:])
