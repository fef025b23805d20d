"""A `fit`'s checkpoint on disk.

Rank 0's file has the weights and the optimizer as any other checkpoint does, then `notes`, which is JSON, and the
arrays that the notes name. Each other rank of a team has a small file with what is not in rank 0's, such as its own
statistics, metrics and seeds. Those are written first, and are numbered, so that rank 0's always has its fellows.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, Dict, List, Optional

import numpy as np
import tensorflow as tf

from hpcflow.worker.keras.team import Team
from hpcflow.worker.training import checkpoints

State = Dict[str, Any]  # Under "main" it has the arrays of `variables.read_main`.


def is_storable(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        plain = type(value) in (list, tuple, dict)
        return plain and all(map(is_storable, value.items() if isinstance(value, dict) else value))
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (bool, int, float, str)


def _encoded(value: Any, arrays: Dict[str, Any]) -> Any:
    """As JSON that keeps every type, with each array put into `arrays` under its digest."""
    if isinstance(value, tf.Tensor):
        value = value.numpy()
    if isinstance(value, np.generic):
        return {"number": value.item(), "dtype": value.dtype.name}
    if isinstance(value, np.ndarray):
        digest = hashlib.sha1(repr((value.dtype.str, value.shape)).encode() + value.tobytes()).hexdigest()[:12]
        arrays[digest] = value
        return {"array": digest}
    if isinstance(value, dict):
        return {"dict": [[_encoded(key, arrays), _encoded(part, arrays)] for key, part in value.items()]}
    if isinstance(value, (list, tuple)):
        parts = [_encoded(part, arrays) for part in value]
        return parts if isinstance(value, list) else {"tuple": parts}
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _decoded(value: Any, arrays: Dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_decoded(part, arrays) for part in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {_decoded(key, arrays): _decoded(part, arrays) for key, part in value["dict"]}
    if "tuple" in value:
        return tuple(_decoded(value["tuple"], arrays))
    return arrays[value["array"]].copy() if "array" in value else np.dtype(value["dtype"]).type(value["number"])


def beside(path: Path) -> Path:
    """The folder for what belongs to that checkpoint and is not in it."""
    return path.with_suffix(".workers")


def _own_file(path: Path, rank: int, number: int) -> Path:
    return beside(path) / f"{rank}-{number}.npz"


def save(path: Path, progress: Dict[str, Any], state: State, team: Team) -> None:
    """Every rank of the team calls it. `progress` is plain JSON, with the `epoch` and this save's `number`."""
    arrays: Dict[str, Any] = {}
    main = [entry["array"] for entry in _encoded(state["main"], arrays)]
    notes = {"progress": progress, "state": _encoded(state, arrays), "main": main}
    position, text = checkpoints.Position(progress["epoch"]), np.frombuffer(json.dumps(notes).encode(), "uint8")
    elsewhere = {f"{digest:012x}" for digest in team.from_first([int(name, 16) for name in arrays])}
    path.parent.mkdir(exist_ok=True)
    if team.rank:
        own = {f"of_{name}": array for name, array in arrays.items() if name not in elsewhere}
        checkpoints.save(_own_file(path, team.rank, progress["number"]), position, [], notes=text, **own)
    team.total([0])
    if team.rank == 0:
        more = {f"of_{name}": arrays[name] for name in set(arrays) - set(main)}
        checkpoints.save(path, position, state["main"], notes=text, **more)
    team.total([0])  # Nobody leaves, or deletes its former file, before rank 0's is written.
    if team.rank:
        for former in beside(path).glob(f"{team.rank}-*.npz"):
            if former != _own_file(path, team.rank, progress["number"]):
                former.unlink()


def _notes(arrays: Any) -> Dict[str, Any]:
    """A checkpoint that has none holds only whole epochs, the weights and one optimizer."""
    if "notes" not in arrays.files:
        return {"progress": {"epoch": int(arrays["epoch"])}}
    return dict(json.loads(arrays["notes"].tobytes().decode()))


def progress_in(path: Path) -> Optional[Dict[str, Any]]:
    if not path.exists():
        return None
    with checkpoints.opened(path) as arrays:
        return dict(_notes(arrays)["progress"])


def load(path: Path, team: Team) -> State:
    """This rank's, or rank 0's for one that has joined since."""
    arrays: Dict[str, Any] = {}

    def read(file: Path) -> Dict[str, Any]:
        with checkpoints.opened(file) as stored:
            notes = _notes(stored)
            main: List[Any] = [stored[f"arr_{i}"] for i in range(sum(n.startswith("arr_") for n in stored.files))]
            arrays.update(zip(notes.get("main", []), main))
            arrays.update({name[3:]: stored[name] for name in stored.files if name.startswith("of_")})
            return dict(notes, state=_decoded(notes["state"], arrays) if "state" in notes else {"main": main})

    first = read(path)
    own = _own_file(path, team.rank, first["progress"].get("number", 0))
    if team.rank == 0:
        return dict(first["state"])
    return dict(read(own)["state"] if own.exists() else dict(first["state"], borrowed=True))
