"""The attempt's `stopping` folder, in which the ranks agree on the last call of `should_stop`.

Each rank names a call in an empty file, RANK_CALL. One process lists these and writes the highest in `agreed`.
"""

import contextlib
import os
from pathlib import Path
from typing import Dict

from hpcflow.worker.format import records
from hpcflow.worker.supervision import placement


def folder(attempt: Path) -> Path:
    return attempt / "stopping"


def asked_file(attempt: Path) -> Path:
    return folder(attempt) / "asked"


def agreed_file(attempt: Path) -> Path:
    return folder(attempt) / "agreed"


def name(attempt: Path, call: int) -> None:
    (folder(attempt) / f"{placement.rank()}_{call}").touch()


def named(attempt: Path) -> Dict[int, int]:
    """By rank."""
    names = (one.partition("_") for one in os.listdir(str(folder(attempt))))
    return {int(rank): int(call) for rank, _, call in names if rank.isdecimal() and call.isdecimal()}


def settle(attempt: Path) -> bool:
    """False while a rank has not named its call."""
    with contextlib.suppress(OSError):
        calls = named(attempt)
        if len(calls) >= placement.planned_workers():
            try:
                with records.replacing(agreed_file(attempt)) as file:
                    file.write(f"{max(calls.values())}\n".encode())
            except OSError:  # A full disk may still take an empty file.
                agreed_file(attempt).touch()
            return True
    return False


def highest(attempt: Path) -> int:
    agreed = records.last_lines(agreed_file(attempt), 1)
    return int(agreed) if agreed.isdecimal() else max(named(attempt).values())
