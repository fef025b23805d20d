import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import ROOT, pictures

from hpcflow.worker.images import exif

DECODE = """
import glob, numpy as np, tensorflow as tf
from hpcflow.worker.images import exif, pipelines
for name in glob.glob("photos/*"):
    with open(name, "rb") as file:
        np.save(name, pipelines.from_any(tf.io.read_file(name), tf.constant(exif.orientation(file)), 32))
"""


@pytest.mark.parametrize("order", ["<", ">"])
def test_the_tag_is_read_in_either_byte_order_and_a_senseless_one_is_ignored(order):
    photos = [pictures.jpeg(Image.new("RGB", (4, 3)), value, order) for value in range(10)]
    assert {"<": b"Exif\0\0II", ">": b"Exif\0\0MM"}[order] in photos[0]
    assert [exif.orientation(io.BytesIO(photo)) for photo in photos] == [1, 1, 2, 3, 4, 5, 6, 7, 8, 1]


@given(st.integers(0, 80), st.binary(max_size=8), st.integers(0, 100))
def test_a_damaged_header_is_no_failure(place, junk, length):
    photo = pictures.jpeg(Image.new("RGB", (4, 3)), 6)
    damaged = (photo[:place] + junk + photo[place + len(junk) :])[:length]
    assert exif.orientation(io.BytesIO(damaged)) in range(1, 9)


def test_a_photo_reaches_the_model_the_way_up_that_pillow_shows_it(laptop, worker_environment):
    Path("photos").mkdir()
    patches = Image.fromarray(np.random.RandomState(0).randint(256, size=(4, 6, 3), dtype="u1")).resize((96, 64))
    for value in range(1, 9):
        Path(f"photos/{value}.jpg").write_bytes(pictures.jpeg(patches, value, quality=100, subsampling=0))
        with Image.open(f"photos/{value}.jpg") as photo:
            ImageOps.exif_transpose(photo).save(f"photos/{value}.png")
    laptop.changed(PYTHONPATH=ROOT)(worker_environment / "bin/python", "-c", DECODE)
    for value in range(1, 9):
        ours, theirs = (np.load(f"photos/{value}.{kind}.npy").astype(int) for kind in ("jpg", "png"))
        assert np.abs(ours - theirs).mean() < 3, value  # Two JPEG decoders round differently.
