"""Gets the data onto the shared disk before the job needs it. setup.sh runs this with the workload's arguments.

It runs on the site's Python, where only the standard library can be counted on for a download.
"""

import http.client
import os
import shutil
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path
from typing import Dict, Optional, Sequence

from hpcflow.worker import records
from hpcflow.worker.dataset import Dataset
from hpcflow.worker.problem import Problem
from hpcflow.worker.workloads.mnist import arguments, reading

MIRRORS = ("https://storage.googleapis.com/cvdf-datasets/mnist/", "https://ossci-datasets.s3.amazonaws.com/mnist/")
_SILENCE_SECONDS = 3
_DOWNLOAD_LIMIT_BYTES = 2**26


def _cache() -> Path:
    return Path(os.environ["HPCFLOW_CACHE_DIR"], "data", "mnist")


def load(given: Optional[str]) -> Dataset:
    """The user's data, or else the staged data set, or else the sample. Never downloads."""
    if given is not None:
        return reading.read(Path(os.path.expanduser(given)))
    return reading.read(_cache() if _cache().is_dir() else reading.SAMPLE_FILE)


def stage(given: Optional[str]) -> None:
    if given is not None:
        load(given)
        return
    if _cache().is_dir():
        return
    mirror = os.environ.get("HPCFLOW_MNIST_MIRROR")
    for url in [mirror] if mirror else MIRRORS:
        try:
            _download_all(url.rstrip("/") + "/")
            return
        except (OSError, Problem) as failure:
            reason = failure.message if isinstance(failure, Problem) else failure
    place = "on this compute node" if "SLURM_JOB_ID" in os.environ else "here"
    print(
        f"warning: MNIST could not be downloaded {place} ({reason}), so training will use a sample of 6,000 images\n"
        "  fix: for all 60,000, run setup.sh where there is internet, or add `-- --data DIR`",
        file=sys.stderr,
    )


def _download_all(mirror: str) -> None:
    cache = _cache()
    cache.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=str(cache.parent), prefix=".mnist-"))
    try:
        for name in reading.IDX_NAMES.values():
            _download(f"{mirror}{name}.gz", folder / f"{name}.gz")
        if reading.read(folder).name != reading.FULL:
            raise OSError(f"the files at {mirror} fail MNIST's checksum")
        try:
            folder.rename(cache)
        except OSError:
            if not cache.is_dir():  # Otherwise another run got there first.
                raise
    finally:
        shutil.rmtree(str(folder), ignore_errors=True)


def _download(url: str, path: Path) -> None:
    """In a thread, because a socket's timeout does not cover a name look-up that hangs."""
    heard = [time.monotonic()]
    outcome: Dict[str, str] = {}

    def fetch() -> None:
        try:
            with urllib.request.urlopen(url) as response, records.replacing(path) as file:
                for block in iter(lambda: response.read(8192), b""):
                    heard[0] = time.monotonic()
                    file.write(block)
                    if file.tell() > _DOWNLOAD_LIMIT_BYTES:
                        raise OSError("larger than any of MNIST's files")
        except (OSError, ValueError, http.client.HTTPException) as failure:
            outcome["failure"] = str(getattr(failure, "reason", failure))

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.1)
        if time.monotonic() - heard[0] > _SILENCE_SECONDS:
            raise OSError(f"no answer in {_SILENCE_SECONDS} seconds")
    if outcome:
        raise OSError(outcome["failure"])


def main(words: Sequence[str]) -> None:
    try:
        stage(arguments.parse(words).data)
    except Problem as problem:
        sys.exit(str(problem))


if __name__ == "__main__":
    main(sys.argv[1:])
