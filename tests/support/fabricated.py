"""Run folders as a job would have left them, written by hand."""

import json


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
