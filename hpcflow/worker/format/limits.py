"""How large the files that jobs write may be. docs/reference/limits.md lists these with the others."""

from pathlib import Path
from typing import NamedTuple

from hpcflow.worker.format.problem import Problem


class Limit(NamedTuple):
    gibibytes: int
    fix: str

    def check(self, path: Path) -> Path:
        """A file that is missing is its reader's business."""
        try:
            size = path.stat().st_size
        except OSError:
            return path
        if size > self.gibibytes * 2**30:
            raise Problem(f"{path} is larger than the limit of {self.gibibytes:,} GiB", self.fix)
        return path


RECORDS = Limit(4, "move it away, and record less")  # metrics, events and a pool's items
LOG = Limit(64, "replace it with its last part, which `tail -c 1G` prints")
WHOLE_LOG = Limit(1, "read it piece by piece, or with `hpcflow logs`")
CHECKPOINT = Limit(64, "move it away to train from the start")
TFRECORDS = Limit(512, "split it into more files")
LINE_BYTES = 2**20  # of metrics or items
