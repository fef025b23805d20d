"""This folder is on the PYTHONPATH of whatever a job or a shell of hpcflow's starts, so each Python runs this first.

That may be any Python, even 2.7, and so this file has no annotations.
"""

import os
import sys

_HERE = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _HERE]

if sys.version_info >= (3, 6):
    import importlib.machinery
    import importlib.util

    # The site, or the Python itself, may have a file of this name too.
    _other = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if _other and _other.loader:
        _other.loader.exec_module(importlib.util.module_from_spec(_other))

    # Last, so that in a shell the `hpcflow` command still finds the rest of itself.
    sys.path += filter(None, os.environ.get("HPCFLOW_IMPORT_LAST", "").split(os.pathsep))
    if os.environ.get("HPCFLOW_PROJECT_AT_START"):
        from hpcflow.worker.project import nested

        nested.start()
