"""Labelled images that fit in memory."""

from typing import Any, NamedTuple


class Dataset(NamedTuple):
    name: str  # as the summary shows it
    train_images: Any  # uint8 arrays
    train_labels: Any  # int64 arrays
    test_images: Any
    test_labels: Any
