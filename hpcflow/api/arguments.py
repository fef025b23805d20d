"""Tells a built-in workload's options from hpcflow's."""

from collections.abc import Iterable

from hpcflow import tasks


def workload_options(words: Iterable[str]) -> dict[str, bool]:
    """Those of the first word that names a workload, each with whether it takes a value."""
    return next((workload.options() for word in words if (workload := tasks.built_in(word))), {})
