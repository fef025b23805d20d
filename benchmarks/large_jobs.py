"""Calls to the shared file system until the first step, on two nodes of four workers. It needs strace and root."""

import functools
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import HPCFLOW, Row, fresh, output
from benchmarks.shared_calls import Call, traced_cluster
from hpcflow.places.transports.here import cache_folder

NODES, WORKERS_PER_NODE = 2, 4
_STEPPED = re.compile(r"/worker_(\d+)/stepped$")
_SCRIPT = """\
import numpy as np
from tensorflow import keras

from hpcflow import worker
from network import build

stepped = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_: (worker.output_dir() / "stepped").touch())
model = build()
model.compile("sgd", keras.losses.MeanSquaredError())
model.fit(np.ones((256, 4), "float32"), np.ones((256, 1), "float32"), batch_size=64, verbose=0, callbacks=[stepped])
"""
_MODULE = "from tensorflow import keras\n\n\ndef build():\n    return keras.Sequential([keras.layers.Dense(1)])\n"


def until_the_first_step(task: list[str], copies: bool) -> list[Call]:
    """Those of the whole job, until its last rank starts its first step."""
    project = fresh()
    (project / "train.py").write_text(_SCRIPT)
    (project / "network.py").write_text(_MODULE)
    size = ["--nodes", NODES, "--workers-per-node", WORKERS_PER_NODE, "--gpus-per-node", 0]
    # In place too, the job goes without submitit, whose own imports would swell the baseline.
    words = ["run", task[0], *size, "--via", "sbatch", "--wait", "--out", project / "run", *task[1:]]
    with traced_cluster(NODES) as cluster:
        started, variables = time.time(), cluster.variables | {"HPCFLOW_NODE_DISK": "" if copies else "off"}
        output(*HPCFLOW, *words, variables=variables, cwd=project)
        if note := next(project.glob("run/attempt_1/node_disk.json"), None):
            raise SystemExit(f"the job made no copy: {note.read_text()}")
        calls, stepped = [], set[str]()
        for call in cluster.calls(started):
            calls.append(call)
            stepped.update(_STEPPED.findall(call.path) if call.name == "openat" else ())
            if len(stepped) == NODES * WORKERS_PER_NODE:
                return calls
    raise SystemExit("not every rank took a step")


def _for_each_rank(task: list[str], copies: bool, packs: bool = False) -> float:
    for pack in (cache_folder() / "environments").glob("*.pack-*") if packs else ():
        pack.unlink()
    return len(until_the_first_step(task, copies)) / (NODES * WORKERS_PER_NODE)


def mnist(data: Path) -> list[str]:
    """Its data is copied here, so that the calls to it count."""
    return ["mnist", "--", "--model", "softmax", "--epochs", "1", "--data", shutil.copytree(data, f"{fresh()}/mnist")]


def shared_file_system(data: Path) -> Iterator[Row]:
    """Each job takes minutes under strace, so each is counted once, and the two rows of mnist share their baseline."""
    in_place = functools.cache(lambda *task: _for_each_rank(list(task), False))

    def row(what: str, task: list[str], target: str, packs: bool = False) -> Row:
        return Row(what, lambda: _for_each_rank(task, True, packs), lambda: in_place(*task), target, "calls", 1)

    what = "calls to the shared file system until the first step, for each rank"
    softmax = mnist(data)
    # This one comes first, since it leaves the pack for the others.
    yield row(f"{what}, in the one job that makes the pack", softmax, "none", packs=True)
    yield row(f"{what}, with four on a node", softmax, "at most 0.02")
    yield row(f"{what}, for a script with `--distribute`", ["train.py", "--distribute"], "at most 0.02")
