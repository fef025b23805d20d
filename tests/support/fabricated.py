"""Run folders as a job would have left them, written by hand."""

import json
from pathlib import Path
from unittest import mock

import hpcflow


def attempt(run, number=1, ended=True, first_to_end=None, **more):
    path = run.path / f"attempt_{number}"
    path.mkdir()
    (path / "attempt.json").write_text(json.dumps({"job_id": str(100 + number), "workers": 4} | more))
    if ended:
        (path / "exit_code").write_text("0\n")
    if first_to_end is not None:
        (path / "first_to_end").write_text(f"{first_to_end}\n")
    return path


def worker(folder, rank, state="completed", epochs=(1, 2), resumed=0, loss=1.0, **more):
    path = folder / f"worker_{rank}"
    path.mkdir()
    status = {"state": state, "host": f"p{rank // 2}", "started": 10, "updated": 40, "peak_memory_mib": 500 + rank}
    (path / "status.json").write_text(json.dumps(status | ({"exit_code": 0} if state == "completed" else {}) | more))
    training = {"device": f"GPU:{rank % 2}", "data": "MNIST sample", "resumed_from_epoch": resumed, "checkpoint": "c"}
    (path / "training.json").write_text(json.dumps(training))
    lines = [
        {"epoch": e, "loss": (loss + rank) / e, "examples_per_second": 100 * e, "test_accuracy": 0.9} for e in epochs
    ]
    (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def script(out="run", **options):
    """A rendered run of a user's script, or with `grid`, a sweep of it."""
    Path("train.py").write_text("import horovod.tensorflow\n")
    if "grid" not in options:
        return hpcflow.render("train.py", out=out, **options)
    with mock.patch("hpcflow.lifecycle.submit.submit"):
        return hpcflow.sweep("train.py", out=out, wait=False, **options)


def trained(run, *workers, number=1, state="completed", **files):
    """An attempt whose workers logged those lists of records. `files` are further ones of worker 0's."""
    folder = attempt(run, number, workers=len(workers) or 1, started=10)
    for rank, lines in enumerate(workers or [None]):
        path = worker(folder, rank, state)
        (path / "training.json").write_text('{"transport": "MPI"}')
        (path / "metrics.jsonl").unlink()
        if lines is not None:
            (path / "metrics.jsonl").write_text("".join(json.dumps({"time": 20} | line) + "\n" for line in lines))
    for name, text in files.items():
        (folder / "worker_0" / name).write_text(text)
    return run


def epochs(**metrics):
    return [
        {"epoch": e, **dict(zip(metrics, own, strict=True))}
        for e, own in enumerate(zip(*metrics.values(), strict=True), 1)
    ]
