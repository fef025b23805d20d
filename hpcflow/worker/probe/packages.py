"""The installed Python packages, found without importing them."""

import glob
import json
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


def as_requirements() -> Dict[str, Dict[str, str]]:
    """The `versions`, and the `sources` of those that came from an address and not from an index."""
    sources = {}
    for folder in reversed(files("*.dist-info")):
        match = _METADATA_FOLDER.match(os.path.basename(folder))
        if match:
            sources[match.group(1).lower().replace("_", "-")] = _source(folder)
    return {"versions": installed(), "sources": {name: source for name, source in sources.items() if source}}


def _source(folder: str) -> str:
    try:
        with open(f"{folder}/direct_url.json", encoding="utf-8") as file:
            direct = json.load(file)
    except (OSError, ValueError):
        return ""
    address, repository = (
        re.sub(r"(?<=://)(?!git@)[^/]*@|\?.*", "", direct["url"]),
        direct.get("vcs_info"),
    )  # No secret.
    below = "#subdirectory=" + direct["subdirectory"] if "subdirectory" in direct else ""
    return ("{vcs}+{0}@{commit_id}".format(address, **repository) if repository else address) + str(below)


def files(pattern: str) -> List[str]:
    """The matches in each folder of the import path, in its order."""
    return [path for folder in sys.path if folder for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))]
