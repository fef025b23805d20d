"""Gets the data onto the shared disk before the job needs it. setup.sh runs this with the workload's arguments.

It runs twice for each job, and mostly has nothing to do. So numpy and urllib are imported only where they are used.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Optional

from hpcflow.worker.format.parser import MOUNTED, located
from hpcflow.worker.format.problem import Problem, at_a_terminal
from hpcflow.worker.workloads.mnist import arguments

if TYPE_CHECKING:
    from hpcflow.worker.training.dataset import Dataset

MIRRORS = ("https://storage.googleapis.com/cvdf-datasets/mnist/", "https://ossci-datasets.s3.amazonaws.com/mnist/")
_SILENCE_SECONDS = 20  # A look-up takes over 5 when the first name server is down.
_DOWNLOAD_LIMIT_BYTES = 2**26


def _cache() -> Path:
    return Path(os.environ["HPCFLOW_CACHE_DIR"], arguments.CACHED)


def _is_empty_mount(given: str) -> bool:
    """A container always has its /data, even if the user has no data."""
    return Path(given).parts[:1] == (MOUNTED,) and not any(Path(given).glob("*"))


def load(given: Optional[str]) -> "Dataset":
    """The user's data, or else the staged data set, or else the sample. Never downloads."""
    from hpcflow.worker.workloads.mnist import reader

    if given is not None and not _is_empty_mount(given):
        return reader.read(located(given))
    return reader.read(_cache() if _cache().is_dir() else reader.SAMPLE_FILE)


def stage(given: Optional[str]) -> None:
    if given is not None and not _is_empty_mount(given):
        # Only to check it. The launcher may just have done so, and inside a job the workers are about to.
        if not {"HPCFLOW_DATA_CHECKED", "HPCFLOW_ATTEMPT"} & set(os.environ):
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
    place = "on this compute node" if "SLURM_JOB_ID" in os.environ else "on this computer"
    print(
        f"warning: MNIST could not be downloaded {place} ({reason}), so training will use a sample of 6,000 images\n"
        "  fix: to use all 60,000, run setup.sh on a node with internet access, or add `-- --data DIR`",
        file=sys.stderr,
    )


def _download_all(mirror: str) -> None:
    from hpcflow.worker.workloads.download import download
    from hpcflow.worker.workloads.mnist import reader

    cache = _cache()
    cache.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=str(cache.parent), prefix=".mnist-"))
    try:
        for name in reader.IDX_NAMES.values():
            download(f"{mirror}{name}.gz", folder / f"{name}.gz", _DOWNLOAD_LIMIT_BYTES, _SILENCE_SECONDS)
        if reader.read(folder).name != reader.FULL:
            raise OSError(f"the files at {mirror} fail MNIST's checksum")
        try:
            folder.rename(cache)
        except OSError:
            if not cache.is_dir():  # Otherwise another run got there first.
                raise
    finally:
        shutil.rmtree(str(folder), ignore_errors=True)


if __name__ == "__main__":
    with at_a_terminal():
        stage(arguments.parse(sys.argv[1:]).data)
