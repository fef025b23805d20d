"""Gives this process the folder, the paths and the device that a user's code expects."""

import contextlib
import os
import sys
from typing import Any, Dict

from hpcflow.worker.engines import world
from hpcflow.worker.format import folders, manifest, records
from hpcflow.worker.project import device, hooks, installation


def enter(picks_its_gpu: bool = True) -> Dict[str, Any]:
    """Returns how the project stood at the start."""
    run, attempt = records.run_folder(), records.output_folder().parent
    theirs = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)[1:] if entry]
    # Python took the relative ones to start in the run folder.
    misread = {os.path.abspath(entry) for entry in theirs if not os.path.isabs(entry)}
    os.environ["PYTHONPATH"] = os.pathsep.join([str(installation.RUNTIME), *filter(os.path.isabs, theirs)])
    with world.leaving_at_once_on_failure():
        device.settle(picks_its_gpu)
        os.chdir(str(folders.of_script(run)))
    os.environ.pop("HPCFLOW_IMPORT_LAST", None)  # of a shell that this job was submitted from
    os.environ.update({hooks.VARIABLE: str(attempt / manifest.AT_START), "PWD": os.getcwd()})
    record = hooks.at_start()
    paths = [str(installation.RUNTIME), *(hooks.in_copy(record, entry) or os.path.abspath(entry) for entry in theirs)]
    sys.path[1:] = [*paths, *(entry for entry in sys.path[1:] if entry not in {*paths, *misread})]
    # Its child processes should find `hpcflow`, its modules and this Python too, wherever they start.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(installation.STARTUP), *paths])
    programs = [
        *(str(attempt / installation.FOLDER / name) for name in ("first", "bin")),
        os.path.dirname(sys.executable),
    ]
    os.environ["PATH"] = os.pathsep.join([*filter(os.path.isdir, programs), os.environ.get("PATH", os.defpath)])
    return record


def note_leaving() -> None:
    """The process may not end with its script: MPI_Finalize waits for the other ranks, which may be waiting for it."""
    with contextlib.suppress(OSError):
        (records.output_folder() / records.LEFT).touch()
