"""The installed Python packages, found without importing them."""

import glob
import os
import re
import sys
from typing import Dict, List

_METADATA_FOLDER = re.compile(r"([\w.]+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist-info|egg-info)$")


def installed() -> Dict[str, str]:
    """Name to version. (importlib.metadata needs Python 3.8.)"""
    versions: Dict[str, str] = {}
    for match in filter(None, (_METADATA_FOLDER.match(os.path.basename(path)) for path in files("*-info"))):
        versions.setdefault(match.group(1).lower().replace("_", "-"), match.group(2))
    return versions


def files(pattern: str) -> List[str]:
    """The matches in each folder of the import path, in its order."""
    return [path for folder in sys.path if folder for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))]
