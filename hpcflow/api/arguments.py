"""Tells a built-in workload's options from hpcflow's, and `-m MODULE` from an option."""

from collections.abc import Iterable

from hpcflow import tasks
from hpcflow.findings import InputError


def workload_options(words: Iterable[str]) -> dict[str, bool]:
    """Those of the first word that names a workload, each with whether it takes a value."""
    return next((workload.options() for word in words if (workload := tasks.built_in(word))), {})


def as_one_workload(words: list[str]) -> list[str] | None:
    """With `-m MODULE` or `--exec PROGRAM` as the first word. A blank before it keeps it from being an option."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--exec=") else [word])]
    places = [place for place, word in enumerate(words) if word in tasks.FLAGS]
    if not places:
        return None
    flag, name = words[places[0]], "".join(words[places[0] + 1 : places[0] + 2])
    if len(places) > 1 or (tasks.start_of(words[0])[0] and not words[0].startswith("-")):
        raise InputError("usage", f"{flag} names a second thing to run", "put your own code's arguments after --")
    if not name or name.startswith("-"):
        raise InputError("usage", f"{flag} needs a name", "give -m package.module, or --exec PROGRAM")
    return [f" {flag} {name}", *words[: places[0]], *words[places[0] + 2 :]]
