"""A ResNet-50 on disk, as Hugging Face keeps one: model.safetensors and config.json.

The format is read here, since a site's own TensorFlow environment has no safetensors package.
"""

import json
import struct
from pathlib import Path
from typing import Any, Collection, Dict, List, NamedTuple, Optional

import numpy as np

from hpcflow.worker.format import records, resnet_layout
from hpcflow.worker.format.problem import Problem

WEIGHTS, CONFIG, FOLDER = "model.safetensors", "config.json", "model"
LIMIT_BYTES = 2**30
_TYPES = {"F32": "<f4", "F16": "<f2", "F64": "<f8"}
_FROM_TORCH = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}  # by the number of axes
_TO_TORCH = {4: (3, 2, 0, 1), 2: (1, 0), 1: (0,)}


class Classifier(NamedTuple):
    weights: List[Any]
    classes: List[str]
    image_size: int


def find(path: Path) -> Path:
    """The weights' file, from itself, its folder, or a run that saved one."""
    found = next((one for one in (path, path / WEIGHTS, path / FOLDER / WEIGHTS) if one.is_file()), None)
    if found is None:
        raise Problem(f"{path} does not contain {WEIGHTS}", "name a finished finetune run, or a folder with that file")
    return found


def read_weights(path: Path, called: Optional[str] = None) -> List[Any]:
    fix = "use a ResNet-50 in the format of microsoft/resnet-50, and download it again if it is incomplete"
    called = called or str(path)
    try:
        if path.stat().st_size > LIMIT_BYTES:
            raise ValueError("it is larger than the limit of 1 GiB")
        content = np.memmap(str(path), "u1", "r")
        start = 8 + struct.unpack("<Q", content[:8].tobytes())[0]
        header = json.loads(content[8 : min(start, 2**24)].tobytes().decode())
        shapes = resnet_layout.shapes(header[resnet_layout.BIAS]["shape"][0])
        _check_network(called, header, shapes, path.with_name(CONFIG))
        weights = []
        for name, shape in shapes.items():
            begin, end = header[name]["data_offsets"]
            flat = np.frombuffer(content[start + begin : start + end], _TYPES[header[name]["dtype"]])
            weights.append(flat.reshape(header[name]["shape"]).transpose(_FROM_TORCH[len(shape)]))
            if weights[-1].shape != shape:
                raise ValueError(f"{name} has another shape")
    except KeyError as missing:
        raise Problem(f"{called} is not a ResNet-50 that hpcflow can read: it lacks {missing}", fix) from None
    except (OSError, ValueError, TypeError, struct.error) as failure:
        raise Problem(f"cannot read {called}: {failure}", fix) from None
    return weights


def _check_network(called: str, names: Collection[str], known: Collection[str], config: Path) -> None:
    """Another network may hold every one of ResNet-50's tensors, and would then load and give nonsense."""
    fix = "use a ResNet-50 v1.5, such as microsoft/resnet-50"
    depths = resnet_layout.depths_of(names)
    if depths and depths != resnet_layout.DEPTHS:
        ours = resnet_layout.DEPTHS
        raise Problem(f"{called} is a ResNet of another depth: its stages have {depths} blocks, and not {ours}", fix)
    counters = ("__metadata__", "num_batches_tracked")
    unused = sorted(name for name in names if name not in known and not name.endswith(counters))
    if unused:
        raise Problem(f"{called} has {len(unused)} tensors that are not part of ResNet-50, such as {unused[0]}", fix)
    said = records.read_json(config) if config.is_file() else {}
    for key, ours_is in resnet_layout.SETTINGS.items():
        if key in said and said[key] != ours_is:
            raise Problem(f"{called} is another network: its {CONFIG} says {key} = {json.dumps(said[key])}", fix)


def read(path: Path) -> Classifier:
    file = find(path)
    weights = read_weights(file)
    try:
        config = records.read_json(file.with_name(CONFIG))
        classes = [str(config["id2label"][str(index)]) for index in range(len(weights[-1]))]
        return Classifier(weights, classes, int(config.get("image_size", 224)))
    except (OSError, ValueError, KeyError, TypeError):
        raise Problem(
            f"{file.with_name(CONFIG)} does not name the model's classes", "copy it with the weights"
        ) from None


def write(folder: Path, model: Classifier) -> None:
    header: Dict[str, Any] = {"__metadata__": {"format": "pt"}}
    parts, position = [], 0
    for name, value in zip(resnet_layout.shapes(len(model.classes)), model.weights):
        stored = value.transpose(_TO_TORCH[value.ndim]).astype("<f4")
        header[name] = {"dtype": "F32", "shape": stored.shape, "data_offsets": [position, position + stored.nbytes]}
        parts.append(stored.tobytes())
        position += stored.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir(exist_ok=True)
    config = {"model_type": "resnet", "architectures": ["ResNetForImageClassification"], "image_size": model.image_size}
    records.write_json(folder / CONFIG, dict(config, id2label=dict(enumerate(model.classes))))
    with records.replacing(folder / WEIGHTS, durable=True) as file:
        file.writelines([struct.pack("<Q", len(text)), text, *parts])
