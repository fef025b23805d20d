"""One rank of the finetune workload."""

import os
import sys
from pathlib import Path
from typing import Sequence

from hpcflow.worker.engines import collectives, world
from hpcflow.worker.format import image_files, model_files, records
from hpcflow.worker.format.parser import located
from hpcflow.worker.training.schedule import Settings
from hpcflow.worker.workloads.finetune import arguments, staging

_TRAINED = {"head": ("classifier",), "last": ("classifier", "resnet.encoder.stages.3"), "all": ("",)}


def main(words: Sequence[str]) -> None:
    options = arguments.parse(words)
    classes = image_files.classes_in(located(options.data), options.validation)
    weights = model_files.read_weights(staging.weights_file(options.weights, Path(os.environ["HPCFLOW_CACHE_DIR"])))
    engine = collectives.start(world.join(), options.allow_cpu)
    from hpcflow.worker.images import resnet
    from hpcflow.worker.training.loop import Training
    from hpcflow.worker.workloads.finetune.feed import ImageFiles

    model = resnet.pretrained(weights, len(classes.names), lambda name: name.startswith(_TRAINED[options.layers]))
    settings = Settings(options.epochs, options.batch_size, options.learning_rate, options.seed, rate_per_worker=False)
    settings = settings._replace(momentum=0.9, decay="cosine", gradient_limit=1.0)
    feed = ImageFiles(classes, engine, options.image_size)
    training = Training(engine, f"finetune-{options.layers}", model, feed, settings)
    training.run()
    if engine.world.rank == 0:
        trained = model_files.Classifier(training.weights(), classes.names, options.image_size)
        model_files.write(records.run_folder() / model_files.FOLDER, trained)
        print(f"saved the model, for {len(classes.names)} classes, in the run's folder {model_files.FOLDER}/")


if __name__ == "__main__":
    with world.leaving_at_once_on_failure():
        main(sys.argv[1:])
