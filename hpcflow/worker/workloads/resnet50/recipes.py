"""The settings that others have trained ResNet-50 on ImageNet with, by the batch of all workers together."""

import argparse
import math
from typing import List, NamedTuple, Tuple


class Recipe(NamedTuple):
    batch: int
    learning_rate: float
    warmup_epochs: float
    epochs: int
    decay_beyond_epochs: float = 0  # The rate falls as if the training were this much longer.
    momentum: float = 0.9
    weight_decay: float = 1e-4


LARS = (
    # HabanaAI/Model-References 1.14.0, resnet_keras/README.md, for 1, 8, 16 and 32 cards.
    Recipe(256, 2.5, 3, 40),
    Recipe(2048, 9.5, 3, 40),
    Recipe(4096, 13, 7, 40, 1),
    Recipe(8192, 17, 5, 42, 1),
    # mlcommons/logging, rcps_resnet.json of Training 1.0. Their runs reached 75.9% in at most 57 and 88 epochs.
    Recipe(32768, 21.2, 16, 58, 0, 0.94, 2e-5),
    Recipe(64480, 26, 31, 90, 0, 0.951807, 1e-4),
)
_LARGE_BATCH = 4096
_LARGEST_WITH_SGD = 8192  # Goyal et al., arXiv:1706.02677


def _lars(batch: int) -> Recipe:
    """Between two rows, each setting moves with the logarithm of the batch. Below the first, only the rate does."""
    if batch >= LARS[-1].batch:
        return LARS[-1]._replace(batch=batch)
    low, high = next(pair for pair in zip(LARS, LARS[1:]) if batch < pair[1].batch)
    share = math.log(batch / low.batch) / math.log(high.batch / low.batch)
    rate = low.learning_rate * (high.learning_rate / low.learning_rate) ** share
    warm_up, epochs, *rest = (one + (other - one) * max(0, share) for one, other in zip(low[2:], high[2:]))
    return Recipe(batch, rate, warm_up, math.ceil(epochs), *rest)


def chosen(options: argparse.Namespace, workers: int) -> Recipe:
    """What the user has given, and the recipe's for the rest."""
    batch = options.batch_size * workers
    known = _lars(batch) if options.optimizer == "lars" else Recipe(batch, 0.1 * batch / 256, 5, 90)
    epochs = options.epochs or (1 if options.synthetic else known.epochs)
    shortened = min(1, epochs / known.epochs)
    # A short training must not be all warm-up.
    warm_up = min(known.warmup_epochs, max(epochs / 5, known.warmup_epochs * shortened))
    return known._replace(
        learning_rate=options.learning_rate or known.learning_rate,
        warmup_epochs=warm_up if options.warmup_epochs is None else options.warmup_epochs,
        epochs=epochs,
        decay_beyond_epochs=known.decay_beyond_epochs * shortened,
        weight_decay=known.weight_decay if options.weight_decay is None else options.weight_decay,
    )


def in_words(recipe: Recipe) -> str:
    return (
        f"learning rate {recipe.learning_rate:.3g}, {recipe.epochs} epochs with {recipe.warmup_epochs:.3g} of warm-up, "
        f"momentum {recipe.momentum:.3g} and weight decay {recipe.weight_decay:.3g}"
    )


def doubts(options: argparse.Namespace, workers: int) -> List[Tuple[str, str]]:
    """Each is a message and its fix."""
    recipe = chosen(options, workers)
    if recipe.batch <= _LARGE_BATCH:
        return []
    start = f"the batch of all workers is {recipe.batch:,}"
    smaller = f"--batch-size {max(1, _LARGE_BATCH // workers)}"
    if options.optimizer == "sgd" and recipe.batch > _LARGEST_WITH_SGD:
        return [(f"{start}, and SGD loses accuracy above {_LARGEST_WITH_SGD:,}", f"use --optimizer lars, or {smaller}")]
    message = f"{start}, and above {_LARGE_BATCH:,} the accuracy depends strongly on the settings: {in_words(recipe)}"
    return [(message, f"watch test_accuracy, or use {smaller}")]
