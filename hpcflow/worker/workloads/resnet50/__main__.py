"""One rank of the resnet50 workload."""

import argparse
import contextlib
import sys
from typing import Sequence

from hpcflow.worker.engines import collectives, world
from hpcflow.worker.format import records
from hpcflow.worker.format.parser import located
from hpcflow.worker.supervision import placement
from hpcflow.worker.training.dataset import Feed, Share
from hpcflow.worker.training.schedule import Settings
from hpcflow.worker.workloads.resnet50 import arguments, shards


def settings_for(options: argparse.Namespace, workers: int) -> Settings:
    """SGD's rate is that of Goyal et al. LARS's follows Habana's recipes: 2.5 at a batch of 256, and 9.5 at 2,048."""
    batches = options.batch_size * workers / 256
    lars = options.optimizer == "lars"
    rate = options.learning_rate or (min(2.5 * batches**0.642, 13) if lars else 0.1 * batches)
    warm_up = min(3 if lars else 5, options.epochs / 5) if options.warmup_epochs is None else options.warmup_epochs
    return Settings(
        *(options.epochs, options.batch_size, rate, options.seed),
        rate_per_worker=False,
        momentum=0.9,
        decay="polynomial",
        warmup_epochs=warm_up,
        optimizer=options.optimizer,
        weight_decay=options.weight_decay,
        label_smoothing=options.label_smoothing,
        dtype=options.dtype,
    )


def main(words: Sequence[str]) -> None:
    options = arguments.parse(words)
    found = None if options.synthetic else shards.find(located(options.data))
    engine = collectives.start(world.join(), options.allow_cpu)
    from hpcflow.worker.format import model_files
    from hpcflow.worker.images import resnet
    from hpcflow.worker.training.loop import Training
    from hpcflow.worker.workloads.resnet50 import feeds

    share, size = Share(engine.world.rank, engine.world.size), options.image_size
    names = (found and not options.classes and found.classes) or [str(n + 1) for n in range(options.classes or 1000)]
    with contextlib.ExitStack() as stack:
        feed: Feed
        if found:
            feed = stored = feeds.Records(found, engine, size, options.least_crop, len(names))
            if options.stage:
                stack.enter_context(stored.staged(share))
        else:
            examples = (options.steps or 100) * options.batch_size * share.size
            feed = feeds.Synthetic(examples, size, options.batch_size, len(names), share.rank)
        settings, model = settings_for(options, share.size), resnet.from_scratch(len(names))
        # The default rate depends on the workers, and `resume --nodes` must still find its checkpoint.
        asked = settings._replace(learning_rate=options.learning_rate, warmup_epochs=options.warmup_epochs)
        training = Training(engine, "resnet50", model, feed, settings, asked, saves=not options.no_checkpoints)
        training.run(top_five=True)
    if found and placement.rank() == 0:
        model_files.write(
            records.run_folder() / model_files.FOLDER, model_files.Classifier(training.weights(), names, size)
        )


if __name__ == "__main__":
    with world.leaving_at_once_on_failure():
        main(sys.argv[1:])
