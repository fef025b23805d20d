import argparse
from typing import List, Sequence, Tuple

from hpcflow.worker.format import data_sets, image_sets
from hpcflow.worker.format.parser import COUNT, Parser, between
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.workloads.resnet50 import recipes

PATHS = ("--data", "--labels")
SHARE_HELD_OUT = 0.1  # as by `data tfrecords`


def parser() -> Parser:
    result = Parser("resnet50")
    result.add_training()
    result.add_images()
    add, share = result.add_argument, between(float, 0, 1)
    add("--synthetic", action="store_true", help="Train on one random batch instead of --data, for 1 epoch by default.")
    add("--dtype", type=str.lower, choices=["fp32", "bf16", "fp16"], default="fp32", help="The number format.")
    add("--optimizer", type=str.lower, choices=["sgd", "lars"], default="sgd", help="Both optimizers use momentum.")
    add("--warmup-epochs", type=between(float, 0, 1e6), metavar="N", help="The length of the warm-up.")
    add("--weight-decay", type=share, metavar="RATE", help="The strength of the weight decay.")
    add("--label-smoothing", type=share, default=0.1, metavar="SHARE", help="The strength of the label smoothing.")
    crop = "The smallest share of an image that a random crop keeps."
    add("--least-crop", type=between(float, 0.01, 1), default=0.08, metavar="SHARE", help=crop)
    classes = "The number of classes. By default from the data, or 1000 for standard TFRecords."
    add("--classes", type=between(int, 2, 10**5), metavar="N", help=classes)
    add("--steps", type=COUNT, metavar="N", help="The steps in an epoch of --synthetic. By default 100.")
    add("--no-checkpoints", action="store_true", help="Save no checkpoints. A time limit then loses the training.")
    add("--stage", action="store_true", help="First copy each worker's TFRecords to the node's own disk.")
    result.set_defaults(batch_size=32)
    return result


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    reader = parser()
    options = reader.parse_args(arguments)
    if options.synthetic == (options.data is not None):
        reader.error("give either --data, a folder of images or TFRecords, or --synthetic")
    if options.labels and options.synthetic:
        reader.error("--labels can be used only with --data")
    if options.steps and not options.synthetic:
        reader.error("--steps can be used only with --synthetic")
    return options


def doubts(arguments: Sequence[str], workers: int) -> List[Tuple[str, str]]:
    return recipes.doubts(parse(arguments), workers)


def implied(arguments: Sequence[str]) -> List[str]:
    return data_sets.implied(parse(arguments))


def data(options: argparse.Namespace) -> data_sets.Found:
    found = data_sets.named_by(options, records_first=True)
    if isinstance(found, image_sets.Layout):
        if options.stage:
            fix = "leave out --stage, or convert the images with: hpcflow data tfrecords DIR"
            raise Problem(f"--stage copies only TFRecords, but {options.data} has images", fix)
        if options.classes and options.classes < len(found.folders):
            message = f"{options.data} has {len(found.folders):,} classes, but --classes is {options.classes}"
            raise Problem(message, "leave out --classes")
    return found


def check_inputs(arguments: Sequence[str]) -> None:
    options = parse(arguments)
    if options.data is not None:
        data(options)
