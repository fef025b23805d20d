import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from support import sample_arrays, write_gzipped_idx, write_idx

from hpcflow.worker.format.problem import Problem
from hpcflow.worker.workloads.mnist import reader

DATA = Path("data")


def write_npz(arrays, name="mnist.npz"):
    DATA.mkdir()
    np.savez(DATA / name, **arrays)


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda a: write_idx(DATA, a), id="unpacked"),
        pytest.param(lambda a: write_gzipped_idx(DATA, a), id="gzipped"),
        pytest.param(lambda a: write_idx(DATA, a, lambda name: f"{name}.gz"), id="unpacked by a browser"),
        pytest.param(lambda a: write_idx(DATA, a, lambda name: name.replace("-idx", ".idx").upper()), id="renamed"),
        pytest.param(lambda a: write_idx(DATA, a, lambda name: f"{name}/{name}"), id="a folder for each file"),
        pytest.param(lambda a: write_idx(DATA / "MNIST" / "raw", a), id="torchvision"),
        pytest.param(write_npz, id="keras"),
        pytest.param(lambda a: write_npz({k: v.astype(int).reshape(len(v), -1) for k, v in a.items()}), id="flat"),
    ],
)
def test_every_usual_packing_gives_the_same_data(save):
    arrays = sample_arrays()
    save(arrays)
    data = reader.read(DATA)
    assert data.name == "MNIST sample"
    assert np.array_equal(data.train_images, arrays["x_train"])
    assert data.test_labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_other_images_are_not_called_mnist():
    arrays = sample_arrays()
    arrays["x_test"][0, 0, 0] = 1
    assert reader.read(write_idx(DATA, arrays)).name == "custom"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "lacks t10k-images-idx3-ubyte"),
        (b"", "cannot read"),
        (b"<html>404</html>", "not an IDX file"),
        (struct.pack(">4I", 2051, 5, 28, 28) + b"short", "length"),
        (gzip.compress(struct.pack(">4I", 2051, 1, 28, 28) + bytes(784), mtime=0)[:-12], "cannot read"),
        (struct.pack(">4I", 2051, 2**31, 28, 28), "limit of 1 GiB"),
        (struct.pack(">4I", 2051, 1, 28, 28) + bytes(784), "1 images and 1000 labels"),
        (struct.pack(">4I", 2051, 1, 2, 2) + bytes(4), "shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(content, said):
    path = write_idx(DATA, sample_arrays()) / "t10k-images-idx3-ubyte"
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(Problem, match=said):
        reader.read(DATA)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda a: a | {"x_train": a["x_train"] / 255}, "not whole numbers"),
        (lambda a: a | {"y_test": a["y_test"] + 1}, "labels"),
        (lambda a: a | {"y_test": a["y_test"].astype(object)}, "cannot read"),
        (lambda a: {"images": a["x_train"]}, "lacks the arrays"),
    ],
)
def test_an_npz_that_is_not_like_keras_is_refused(change, said):
    write_npz(change(sample_arrays()))
    with pytest.raises(Problem, match=said):
        reader.read(DATA / "mnist.npz")


def test_two_data_sets_in_one_folder_are_ambiguous():
    write_idx(DATA / "MNIST", sample_arrays())
    write_idx(DATA / "FashionMNIST", sample_arrays())
    with pytest.raises(Problem, match="holds both"):
        reader.read(DATA)
