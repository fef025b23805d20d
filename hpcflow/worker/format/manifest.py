"""What a run folder holds of a user's project. A sweep's points share their sweep's."""

from pathlib import Path
from typing import Any, Dict

from hpcflow.worker.format import records

CODE, NAME, DIFF = "code", "snapshot.json", "changes.diff"
LOCAL_PACKAGES = "requirements"  # wheels and folders that the requirements name by their paths
ALL = (CODE, NAME, DIFF, LOCAL_PACKAGES)
# In an attempt's folder: how the project stood at its start, and the versions of what was installed.
AT_START, PACKAGES = "project.json", "packages.json"


def read(run: Path) -> Dict[str, Any]:
    """Empty for a built-in workload, and for a run of the first release."""
    path = (run / CODE).resolve().with_name(NAME)
    return dict(records.read_json(path, 2**28)) if path.exists() else {}
