"""The arguments that a site file gives a built-in workload, for a number of workers."""

import re

from hpcflow.findings import Finding, note
from hpcflow.planning.request import Request
from hpcflow.sites.schema import Site

_SUIT_ONE_BATCH = ("--epochs", "--learning-rate", "--warmup-epochs")


def choose(request: Request, site: Site, workers: int) -> tuple[list[str], list[Finding]]:
    """Without those that the user gives, and those that no longer suit what the user gives."""
    rows = {int(least): text for least, text in site.recipes.get(request.workload, {}).items()}
    size = max((least for least in rows if least <= workers), default=None)
    given = _values(request.arguments)
    if size is None or "--optimizer" in given:  # A recipe's rates suit only its own.
        return [], []
    parts = [part.split() for part in re.split(r"\s+(?=--)", rows[size].strip()) if part]
    recipe = _values(tuple(word for part in parts for word in part))
    batch = recipe.get("--batch-size")
    other_batch = batch is not None and given.get("--batch-size", batch) != batch
    unsuited = [name for name in _SUIT_ONE_BATCH if other_batch and name in recipe and name not in given]
    words = [word for part in parts if part[0].partition("=")[0] not in {*given, *unsuited} for word in part]
    if not unsuited:
        return words, []
    message = (
        f"{site.title}'s {', '.join(unsuited)} are tuned for --batch-size {batch}, "
        f"so {request.workload} chooses other values for your batch size"
    )
    return words, [note("site", message)]


def _values(words: tuple[str, ...]) -> dict[str, str]:
    """Each option with the word after it, or after its `=`."""
    flat = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return {word: after for word, after in zip(flat, [*flat[1:], ""], strict=False) if word.startswith("--")}
