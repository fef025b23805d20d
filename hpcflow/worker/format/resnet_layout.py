"""ResNet-50's weights' names and shapes. The names are those of Hugging Face's transformers."""

from collections import OrderedDict
from typing import Dict, Iterator, NamedTuple, Tuple

STEM = "resnet.embedder.embedder"
KERNEL, BIAS = "classifier.1.weight", "classifier.1.bias"
NORMALISATION = ("weight", "bias", "running_mean", "running_var")


class Block(NamedTuple):
    name: str
    inputs: int
    outputs: int
    stride: int


def blocks() -> Iterator[Block]:
    inputs = 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        for layer in range(depth):
            outputs = 256 * 2**stage
            yield Block(
                f"resnet.encoder.stages.{stage}.layers.{layer}", inputs, outputs, 2 if stage and not layer else 1
            )
            inputs = outputs


def shapes(classes: int) -> Dict[str, Tuple[int, ...]]:
    """In the model's order, and TensorFlow's layout: height, width, inputs, outputs."""
    units = [(STEM, 7, 3, 64)]
    for name, inputs, outputs, _ in blocks():
        units += [(f"{name}.shortcut", 1, inputs, outputs)] * (inputs != outputs)
        sizes = [(1, inputs, outputs // 4), (3, outputs // 4, outputs // 4), (1, outputs // 4, outputs)]
        units += [(f"{name}.layer.{index}", *size) for index, size in enumerate(sizes)]
    found: Dict[str, Tuple[int, ...]] = OrderedDict()
    for name, side, inputs, outputs in units:
        found[f"{name}.convolution.weight"] = (side, side, inputs, outputs)
        found.update((f"{name}.normalization.{part}", (outputs,)) for part in NORMALISATION)
    found.update([(KERNEL, (2048, classes)), (BIAS, (classes,))])
    return found
