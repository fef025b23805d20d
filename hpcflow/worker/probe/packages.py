"""The installed Python packages, found without importing them."""

import os
import re
import sys
from typing import Dict, List, Optional

_METADATA_FOLDER = re.compile(r"([\w.]+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist-info|egg-info)$")


def installed(search_path: Optional[List[str]] = None) -> Dict[str, str]:
    """Name to version. (importlib.metadata needs Python 3.8.)"""
    versions: Dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path if search_path is None else search_path):
        for match in filter(None, map(_METADATA_FOLDER.match, os.listdir(folder))):
            versions.setdefault(match.group(1).lower().replace("_", "-"), match.group(2))
    return versions
