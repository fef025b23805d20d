"""The probe takes no arguments and reads no data."""

from typing import List, Sequence

from hpcflow.worker.problem import Problem


def anchored(arguments: Sequence[str]) -> List[str]:
    if arguments:
        raise Problem("probe takes no arguments", "leave them out")
    return []
