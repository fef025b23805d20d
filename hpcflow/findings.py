"""How every check speaks, and the errors that carry what it said."""

import contextlib
import difflib
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hpcflow.worker.format.problem import Problem


@dataclass(frozen=True)
class Finding:
    """One error, warning or note from a check.

    Attributes
    ----------
    part
        What the finding is about, such as `"cuda"` or `"limits"`.
    severity
        `"error"`, `"warning"` or `"note"`.
    message
        What hpcflow found. The wording can change in any release.
    fix
        What you can do about it, or `None`.
    code
        A name that stays the same when the wording changes. Only some findings have one.
    """

    part: str
    severity: Literal["error", "warning", "note"]
    message: str
    fix: str | None = None
    code: str | None = field(default=None, kw_only=True, compare=False)

    def __str__(self) -> str:
        return f"{self.severity}: {self.message}" + (f"\n  fix: {self.fix}" if self.fix else "")


def as_json(found: Finding) -> dict[str, str | None]:
    return {name: getattr(found, name) for name in ("part", "severity", "message", "fix")}


def error(part: str, message: str, fix: str | None = None, *, code: str | None = None) -> Finding:
    return Finding(part, "error", message, fix, code=code)


def warning(part: str, message: str, fix: str | None = None) -> Finding:
    return Finding(part, "warning", message, fix)


def note(part: str, message: str, fix: str | None = None) -> Finding:
    return Finding(part, "note", message, fix)


class HpcflowError(Exception):
    """The base class of all errors that hpcflow raises. Its `finding` is a `Finding` with the cause and the fix."""

    exit_status = 1

    def __init__(self, part: str, message: str, fix: str | None = None) -> None:
        super().__init__(part, message, fix)
        self.finding = error(part, message, fix)

    def __str__(self) -> str:
        return str(self.finding).removeprefix("error: ")


class InputError(HpcflowError):
    """An option, file or request that cannot be used. Nothing was written."""

    exit_status = 2


class Unanswered(HpcflowError):
    """A scheduler, or the way to it, gave no answer. That says nothing about the job."""

    exit_status = 3
    refused = False  # It will not answer next time either.


@contextlib.contextmanager
def refusing(part: str) -> Iterator[None]:
    """Around the worker's code, when the launcher calls it: what would stop a job is bad input here."""
    try:
        yield
    except Problem as problem:
        raise InputError(part, problem.message, problem.fix) from None


def choose_from(typed: str, choices: Iterable[str]) -> str:
    """A fix for a misspelt name: the nearest valid one, or else all of them."""
    names = list(choices)
    if nearest := difflib.get_close_matches(typed.lower(), names, n=1):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(names)}" if names else "leave it out"


def shell_path(path: Path) -> str:
    """For a command that the user is to type."""
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))
