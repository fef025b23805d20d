"""Runs a user's script or module unchanged, with the guards that built-in workloads have.

python -m hpcflow.worker.script code/SCRIPT.py ARGUMENT...
python -m hpcflow.worker.script -m MODULE ARGUMENT...
"""

import functools
import os
import runpy
import sys
import traceback
from typing import Any, Callable, List

from hpcflow.worker.distribute import ending
from hpcflow.worker.engines import world
from hpcflow.worker.format import records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.project import entering, guards, hooks
from hpcflow.worker.supervision import interruption, placement
from hpcflow.worker.supervision.interruption import Interrupted


def _without_our_frames(failure: BaseException) -> BaseException:
    frames = failure.__traceback__
    while frames and any(frames.tb_frame.f_globals is ours for ours in (globals(), vars(runpy))):
        frames = frames.tb_next
    return failure.with_traceback(frames)


def enter(words: List[str], picks_its_gpu: bool = True) -> str:
    """Make this process what the script expects, and return the script's path, or the module's name."""
    record = entering.enter(picks_its_gpu)
    if record:
        hooks.install(record)
    if words[0] == "-m":
        inside = record.get("inside")
        sys.path[0] = os.path.normpath(os.path.join(record["code"], inside)) if inside else os.getcwd()
        sys.argv = ["-m", *words[2:]]
        return words[1]
    script = str(records.run_folder() / words[0])
    sys.path[0], sys.argv = os.path.dirname(script), [script, *words[1:]]
    return script


def main(words: List[str]) -> None:
    name = enter(words)
    guards.install()
    start: Callable[..., Any] = (
        functools.partial(runpy.run_module, alter_sys=True) if words[0] == "-m" else runpy.run_path
    )
    pid = os.getpid()
    try:
        start(name, run_name="__main__")
        ending.check()
    except Interrupted:
        raise
    except BaseException as failure:
        if not isinstance(failure, SystemExit):
            interruption.retract()
        elif not failure.code and os.getpid() == pid:
            ending.check()
        shown = _without_our_frames(failure)
        if placement.planned_workers() > 1 or isinstance(failure, Problem):
            world.leave_at_once(shown)
        if isinstance(failure, SystemExit):
            raise
        traceback.print_exception(type(shown), shown, shown.__traceback__)
        sys.exit(1)
    finally:
        if os.getpid() == pid:  # and not a fork of it
            entering.note_leaving()


if __name__ == "__main__":
    main(sys.argv[1:])
