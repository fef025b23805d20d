"""In a cloud, data lies under its digests. This gives it its names back.

python -m hpcflow.worker.mounting ROOT TARGET
"""

import sys
from pathlib import Path

from hpcflow.worker.format import records


def main(root: Path, target: Path) -> None:
    for name, stored in records.read_own_json(Path(records.LINKS)).items():
        if not (root / stored).exists():
            message = f"error: {name} did not reach the job: the cloud's storage did not provide {stored}"
            sys.exit(f"{message}\n  fix: run `hpcflow resume`, which uploads the missing files")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).symlink_to(root / stored)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
