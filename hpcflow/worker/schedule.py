"""Which examples a rank sees in an epoch, and at what learning rate."""

import math
from typing import Any, NamedTuple

import numpy as np


class Settings(NamedTuple):
    epochs: int
    batch_size: int  # for each worker
    learning_rate: float  # for one worker
    seed: int
    momentum: float = 0.0
    anneal: bool = False
    gradient_limit: float = 0.0  # on the norm; it keeps the high rate of many workers stable


def shard(examples: int, seed: int, epoch: int, rank: int, size: int, done: int = 0) -> Any:
    """This rank's part of an order that all ranks agree on, after the first `done` of it.

    Parts are of equal length, or one rank would wait for ever for a step that the others do not take.
    """
    order = np.random.RandomState([seed, epoch]).permutation(examples)[done:]
    return order[: len(order) - len(order) % size][rank::size]


def learning_rate(settings: Settings, workers: int, epochs_done: float) -> float:
    """Scaled by the number of workers, since their averaged gradient stands for that many steps of one."""
    rate = settings.learning_rate * workers
    if not settings.anneal:
        return rate
    warm_up = min(1.0, epochs_done / min(1.0, 0.2 * settings.epochs))
    return rate * warm_up * (1 + math.cos(math.pi * epochs_done / settings.epochs)) / 2
