"""Real images as files: Fashion-MNIST (Xiao, Rasul and Vollgraf, MIT licence) and the MNIST sample."""

import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from support import sample_arrays

FASHION = Path("/usr/share/datasets/fashion-mnist")


def save(folder, images, suffixes=(".png", ".JPG")):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{folder.name}-{index}{suffixes[index % len(suffixes)]}")


def fashion(folder, split, each):
    if not FASHION.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    images = np.frombuffer(gzip.decompress((FASHION / f"{split}-images-idx3-ubyte.gz").read_bytes()), "u1", offset=16)
    labels = np.frombuffer(gzip.decompress((FASHION / f"{split}-labels-idx1-ubyte.gz").read_bytes()), "u1", offset=8)
    for label, name in {1: "trouser", 9: "ankle boot"}.items():
        save(folder / name, images.reshape(-1, 28, 28)[labels == label][:each])
    return folder


def digits(folder, classes, each):
    arrays = sample_arrays()
    for digit in range(classes):
        save(folder / str(digit), arrays["x_train"][arrays["y_train"] == digit][:each])
    return folder


def jpeg(image, orientation, order=">", **options):
    """As a camera stores it: the pixels as they are, and a tag that says how to turn them."""
    tags, encoded = Image.Exif(), io.BytesIO()
    tags.endian = order
    tags.update({ExifTags.Base.Make: "a phone", ExifTags.Base.Orientation: orientation})
    image.save(encoded, "JPEG", exif=tags, **options)
    return encoded.getvalue()
