"""Tells the user where a resumed training may differ from one that was never interrupted."""

import contextlib
import hashlib

from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement


def say(message: str, fix: str) -> None:
    """On stdout, which is what `run --wait` shows."""
    print(f"\nwarning: {message}\n  fix: {fix}", flush=True)


def once(message: str, fix: str) -> None:
    """Once in a run, however many fits, workers and attempts it has."""
    if placement.rank() == 0:
        with contextlib.suppress(OSError):
            said = records.run_folder() / "notices"
            said.mkdir(exist_ok=True)
            with (said / hashlib.sha256(message.encode()).hexdigest()[:12]).open("x", encoding="utf-8") as file:
                file.write(f"{message}\n")
            say(message, fix)
