"""A Python that the job's own command has started: from a shell script, as a notebook's kernel, or as a child."""

import atexit
import hashlib
import itertools
import logging
import os
import sys
from typing import Any, List, Optional

from hpcflow.worker.project import hooks

GUARD = "HPCFLOW_GUARD"  # is there for the outermost Python only
OF_PROGRAM, KERNEL = "program", "kernel"


def start() -> None:
    record = hooks.at_start()
    if not record:
        return
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    place = _place_of_script(words)
    if place and hooks.as_submitted(record, words[place]) != words[place]:  # Python opens that one in C.
        words[place] = hooks.as_submitted(record, words[place])
        os.execv(sys.executable, [sys.executable, *words[1:]])
    hooks.install(record)
    role = os.environ.pop(GUARD, None)
    if role:
        from hpcflow.worker.project import guards

        guards.install()
    if role == KERNEL:  # ipykernel leaves a task unfinished, and asyncio would report that as an error.
        atexit.register(logging.getLogger("asyncio").setLevel, logging.CRITICAL)
    if role == OF_PROGRAM:
        _name_checkpoints(words[1:])
        _report_ending(os.path.basename(words[place]) if place else "a Python")


def _place_of_script(words: List[str]) -> Optional[int]:
    place = 1
    while place < len(words) and words[place].startswith("-"):
        if words[place] in ("-W", "-X"):
            place += 1
        elif (words[place][1:2] not in "WX" and set(words[place]) & set("cm")) or words[place] == "-":
            return None
        place += 1
    return place if place < len(words) else None


def _name_checkpoints(words: List[str]) -> None:
    """A shell script may train several times. Each command's first `fit` must not go on from another's."""
    from hpcflow.worker.format import records

    def name() -> str:
        digest = hashlib.sha256(repr([os.path.basename(words[0]), *words[1:]] if words else []).encode()).hexdigest()
        for count in itertools.count(1):
            try:
                (records.output_folder() / f".command-{digest[:8]}-{count}").mkdir()
            except FileExistsError:
                continue
            break
        return f"{digest[:8]}-{count}"

    from hpcflow.worker.keras import commands

    commands.name_by(name)


def _report_ending(what: str) -> None:
    from hpcflow.worker.engines import world
    from hpcflow.worker.format import records
    from hpcflow.worker.supervision import interruption, placement, relay

    usual, pid = sys.excepthook, os.getpid()

    def on_exception(kind: Any, failure: BaseException, frames: Any) -> None:
        interruption.retract()
        records.add_training_facts(raised=f"{what} raised {kind.__name__}")
        if placement.planned_workers() > 1:
            world.leave_at_once(failure)
        usual(kind, failure, frames)

    def at_exit() -> None:
        # What follows a training in the shell script must not take a half-trained model for the result.
        if os.getpid() == pid and (records.output_folder() / records.INTERRUPTED).exists():
            relay.end_shells_above()

    sys.excepthook = on_exception
    atexit.register(at_exit)
