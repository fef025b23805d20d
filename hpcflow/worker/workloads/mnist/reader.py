"""Reads MNIST as people have it: the four IDX files, gzipped or not, or Keras's mnist.npz."""

import gzip
import hashlib
import io
import os
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any, Dict, List, Optional

import numpy as np

from hpcflow.worker.format.problem import Problem
from hpcflow.worker.training.dataset import Dataset

FULL, SAMPLE, OTHER = "MNIST", "MNIST sample", "custom"
SAMPLE_FILE = Path(__file__).with_name("sample.npz")
IDX_NAMES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}
LIMIT_BYTES = 2**30  # for each array, unpacked

# Of the four arrays' bytes in the order above, so that it holds however they were packed.
_NAMES_BY_SHA256 = {
    "06b0d1f124c4e5fa796686ade41a9b778edacc8622f2195a352ef479ad44fc16": FULL,
    "baae87da310f531a5e03e7a96742341e973e23b3d8499b84ab27ae330feead4d": SAMPLE,
}
_WANTED = "give --data a folder with mnist.npz, or with " + ", ".join(IDX_NAMES.values()) + " (gzipped or not)"
_DAMAGE = (OSError, EOFError, ValueError, struct.error, zlib.error, zipfile.BadZipFile)


def read(path: Path) -> Dataset:
    if not os.path.exists(str(path)):
        raise Problem(f"--data {path} does not exist", _WANTED)
    if path.suffix.lower() == ".npz" and path.is_file():
        return _checked(_read_npz(path), path)
    if not path.is_dir():
        raise Problem(f"--data {path} is neither a folder nor an .npz file", _WANTED)
    files = _find(path)
    if set(IDX_NAMES) <= set(files):
        return _checked({key: _read_idx(files[key]) for key in IDX_NAMES}, path)
    if "npz" in files:
        return _checked(_read_npz(files["npz"]), files["npz"])
    missing = [name for key, name in IDX_NAMES.items() if key not in files]
    raise Problem(f"--data {path} lacks {', '.join(missing)}", _WANTED)


def _role(file: Path) -> Optional[str]:
    """Unpackers and mirrors vary the case, the separators and the suffix."""
    name = re.sub(r"[._]", "-", re.sub(r"\.gz$", "", file.name.lower()))
    return "npz" if name == "mnist-npz" else next((key for key, idx in IDX_NAMES.items() if idx == name), None)


def _find(folder: Path) -> Dict[str, Path]:
    """The files at the shallowest level that has any: torchvision, for one, keeps them in MNIST/raw."""
    for pattern in ("*", "*/*", "*/*/*"):
        found: Dict[str, Path] = {}
        for file in sorted(folder.glob(pattern)):
            role = _role(file)
            if role and file.is_file() and found.setdefault(role, file).parent != file.parent:
                raise Problem(f"--data {folder} holds both {found[role]} and {file}", "name one of their folders")
        if found:
            return found
    return {}


def _read_idx(path: Path) -> Any:
    try:
        # gzip would ask a shared disk for 8 KiB at a time.
        with io.BufferedReader(io.FileIO(str(path)), 2**22) as raw:
            # Browsers unpack downloads and keep the .gz, so the name proves nothing.
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            (magic,) = struct.unpack(">I", file.read(4))
            if magic not in (2049, 2051):
                raise ValueError("it is not an IDX file")
            shape = [struct.unpack(">I", file.read(4))[0] for _ in range(magic - 2048)]
            size = int(np.prod(shape, dtype=float))
            _check_size(size, path)
            content = file.read(size + 1)
            if len(content) != size:
                raise ValueError("its length is not what its header says")
            return np.frombuffer(content, np.uint8).reshape(shape)
    except _DAMAGE as failure:
        raise Problem(f"cannot read {path}: {failure}", "copy or download it again") from None


def _read_npz(path: Path) -> Dict[str, Any]:
    try:
        with zipfile.ZipFile(str(path)) as archive:
            _check_size(max([member.file_size for member in archive.infolist()], default=0), path)
        with np.load(str(path), allow_pickle=False) as arrays:
            missing = [key for key in IDX_NAMES if key not in arrays.files]
            if missing:
                raise Problem(f"{path} lacks the arrays {', '.join(missing)}", "use Keras's mnist.npz, or its names")
            return {key: arrays[key] for key in IDX_NAMES}
    except _DAMAGE as failure:
        raise Problem(f"cannot read {path}: {failure}", "copy or download it again") from None


def _check_size(size: int, path: Path) -> None:
    if size > LIMIT_BYTES:
        raise Problem(f"{path} unpacks to more than the limit of 1 GiB for one array", "use a smaller data set")


def _checked(arrays: Dict[str, Any], place: Path) -> Dataset:
    parts: List[Any] = []
    for split in ("train", "test"):
        images, labels = arrays["x_" + split], arrays["y_" + split]
        flaw = _flaw(images, labels)
        if flaw:
            raise Problem(f"the {split} set in {place} {flaw}", "give unscaled 28 x 28 images, each with a label 0-9")
        parts += [images.reshape(-1, 28, 28).astype(np.uint8, "C", copy=False), labels.reshape(-1).astype(np.uint8)]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    name = _NAMES_BY_SHA256.get(digest.hexdigest(), OTHER)
    return Dataset(name, parts[0], parts[1].astype(np.int64), parts[2], parts[3].astype(np.int64))


def _flaw(images: Any, labels: Any) -> Optional[str]:
    if images.shape[1:] not in ((28, 28), (28, 28, 1), (784,)):
        return f"has images of shape {images.shape[1:]}"
    if len(images) != labels.size or not labels.size:
        return f"has {len(images)} images and {labels.size} labels"
    for name, values, top in (("pixels", images, 255), ("labels", labels, 9)):
        if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > top:
            return f"has {name} that are not whole numbers from 0 to {top}"
    return None
