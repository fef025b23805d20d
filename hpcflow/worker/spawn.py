"""Starts local workers that need no MPI: `python -m hpcflow.worker.spawn COUNT COMMAND...`."""

import os
import subprocess
import sys
import time
from typing import List


def main(count: int, command: List[str]) -> int:
    ranks = [subprocess.Popen(command, env=dict(os.environ, HPCFLOW_RANK=str(rank))) for rank in range(count)]
    told = False
    while None in [rank.poll() for rank in ranks]:
        if not told and any(rank.returncode for rank in ranks):
            told = True
            for rank in ranks:
                rank.terminate()
        time.sleep(0.1)
    return int(any(rank.returncode for rank in ranks))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
