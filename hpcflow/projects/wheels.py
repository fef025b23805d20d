"""Asks the package index for which Python a project's exact pins were made.

A project that pins an old TensorFlow pins old packages too, and those have no wheels for a newer Python.
"""

import re
import subprocess
from collections.abc import Sequence

from uv import find_uv_bin

from hpcflow.compat.numbers import Number

_MOST_MISSING = 8  # Each costs a question.
_SECONDS = 30


def best_python(lines: Sequence[str], pythons: Sequence[Number]) -> Number | None:
    """The first of those for which the fewest lack a wheel. None if the index cannot tell."""
    pins = [line for line in lines if re.fullmatch(r"[\w.-]+==[\w.!+]+", line)]
    missing: dict[Number, int] = {}
    for python in pythons if pins and len(pythons) > 1 else ():
        if (count := _without_wheels(pins, python)) is None:
            return None
        missing[python] = count
        if not count:
            break
    return min(missing, key=missing.__getitem__, default=None)


def _without_wheels(pins: list[str], python: Number) -> int | None:
    command = [find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-deps", "--only-binary", ":all:"]
    command += ["--python-version", str(python), "--python-platform", "x86_64-manylinux_2_28", "--no-python-downloads"]
    left = list(pins)
    while left and len(pins) - len(left) < _MOST_MISSING:
        try:
            result = subprocess.run(
                command, input="\n".join(left), capture_output=True, errors="replace", timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            return None
        if not result.returncode:
            break
        said = re.sub(r"[_.]", "-", result.stderr.lower())
        named = [
            pin
            for pin in left
            if re.search(rf"(?<![\w-]){re.sub(r'[_.]', '-', pin.lower().partition('=')[0])}[=\s]", said)
        ]
        if "no solution" not in said or not named:
            return None
        left = [pin for pin in left if pin not in named]
    return len(pins) - len(left)
