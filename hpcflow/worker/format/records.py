"""The files that a worker leaves in its folder, and how they are written."""

import contextlib
import json
import os
import re
import threading
import time
from pathlib import Path
from typing import IO, Any, Dict, Iterator, Optional

from hpcflow.worker.format import limits

STATUS = "status.json"
TRAINING = "training.json"
PROBE = "probe.json"
PROGRESS = "progress.json"
METRICS = "metrics.jsonl"
USAGE = "usage.jsonl"
INTERRUPTED = "interrupted.json"
WARNED = "warned"  # in a worker's folder, and in the attempt's if job.txt's shell was warned
STOP = "stop"  # in the attempt's folder, if job.txt's shell was told to stop
STALLED = "stalled"  # in the attempt's folder, if --stall-limit ended it
LISTENING = "listening"  # hpcflow's own code answers this worker's signals
STEPPED = "stepped"  # touched while a training takes steps
LEFT = "left"  # its script has ended
COLLECTED = "collected"
STDOUT = "stdout"
STDERR = "stderr"
LINKS, CACHE = "links.json", "cache"  # In a cloud: the names of the data, and the mount that holds downloads.
DATASET = "dataset.json"  # beside the TFRecords that `hpcflow data tfrecords` writes
SURVEY = "data.json"  # in the run folder: what the first start found out about --data

DISTRIBUTED = "distributed"  # in training.json, once --distribute has shared out a batch
UNASKED = "logged by"  # marks metrics that --resumable logged, and the script did not
OWN_TIME = "logged time"  # holds a script's metric named `time`, as that key says when the line was written

HEARTBEAT_SECONDS = 30
_FACTS_LOCK = threading.RLock()


def worker_folder(attempt: Path, rank: int) -> Path:
    return attempt / f"worker_{rank}"


def first_to_end_file(attempt: Path) -> Path:
    return attempt / "first_to_end"


def claim_first_to_end(attempt: Path, rank: int) -> None:
    """Nodes' clocks differ, so the file system decides which rank ended badly first."""
    with contextlib.suppress(OSError), first_to_end_file(attempt).open("x") as file:
        file.write(f"{rank}\n")


def requeue_file(attempt: Path) -> Path:
    """Asks job.txt to put the job back in the queue."""
    return attempt / "requeue"


def in_a_run() -> bool:
    return "HPCFLOW_OUTPUT_DIR" in os.environ


def output_folder() -> Path:
    """This rank's folder, as the supervisor named it to the training process."""
    return Path(os.environ["HPCFLOW_OUTPUT_DIR"])


def run_folder() -> Path:
    return Path(os.environ["HPCFLOW_RUN_DIR"])


def defused(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, and in some locales one starts after ; or a tab."""
    pattern = r"(^|[;\t\r\n])(?=[\s\"]*[=+@\uff1d\uff0b\uff20\uff0d-])"
    return re.sub(pattern, r"\1'", cell) if isinstance(cell, str) else cell


@contextlib.contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[IO[bytes]]:
    """Write beside `path`, then rename, so that a reader sees the whole file or none of it."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            partial.unlink()
        raise


def write_json(path: Path, value: Dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def read_json(path: Path, limit_bytes: int = 2**24) -> Any:
    """Past the limit it raises ValueError, as for any damaged file."""
    with path.open(encoding="utf-8-sig") as file:
        if os.fstat(file.fileno()).st_size > limit_bytes:
            raise ValueError(f"{path} is larger than the limit of {limit_bytes // 2**20} MiB")
        return json.load(file)


def read_own_json(path: Path) -> Dict[str, Any]:
    """Empty if it has not been written."""
    try:
        return dict(read_json(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}


def training_facts() -> Dict[str, Any]:
    return read_own_json(output_folder() / TRAINING)


def add_training_facts(**facts: Any) -> None:
    with _FACTS_LOCK:
        write_json(output_folder() / TRAINING, dict(training_facts(), **facts))


def append_metrics(folder: Path, values: Dict[str, Any]) -> None:
    record = {OWN_TIME if name == "time" else name: value for name, value in values.items()}
    with (folder / METRICS).open("a") as file:
        file.write(json.dumps(dict(record, time=time.time())) + "\n")


def json_lines(path: Path) -> Iterator[Optional[Dict[str, Any]]]:
    """None stands for a line that cannot be read, such as the half that a killed worker leaves."""
    try:
        file = limits.RECORDS.check(path).open("rb")
    except OSError:
        return
    with file:
        for line in iter(lambda: file.readline(limits.LINE_BYTES), b""):
            if line.strip():
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                yield record if isinstance(record, dict) else None


def last_lines(path: Path, count: int) -> str:
    """The end of a log of any size, without blank lines."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 16384))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    return "\n".join([line for line in text.splitlines() if line.strip()][-count:])


def output_times(folder: Path, only_leaving: bool = False) -> Dict[str, float]:
    """When a rank last showed progress, last complained, and left its script. A copy of its folder may lose them."""

    def latest(*names: str) -> float:
        times = [0.0]
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                times.append((folder / name).stat().st_mtime)
        return max(times)

    if only_leaving:
        return {"left_at": latest(LEFT)}
    return {
        "output_at": latest(STDOUT, METRICS, PROGRESS, STEPPED),
        "stderr_at": latest(STDERR),
        "left_at": latest(LEFT),
    }
